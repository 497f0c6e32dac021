import { runners } from "../runners.js";

globalThis.runners = runners;
