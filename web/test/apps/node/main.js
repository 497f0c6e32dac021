import { load, tensor } from "tensorweft";

import { runLayer } from "./layer.js";

console.log(JSON.stringify(await runLayer({ load, tensor }, JSON.parse(process.argv[2]))));
