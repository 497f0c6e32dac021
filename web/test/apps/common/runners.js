import { load, tensor } from "tensorweft";

import { askWorker, runLayer } from "./layer.js";

export const runners = {
  main: (job) => runLayer({ load, tensor }, job),
  worker: (job) => askWorker(new Worker(new URL("./worker.js", import.meta.url), { type: "module" }), job),
};
