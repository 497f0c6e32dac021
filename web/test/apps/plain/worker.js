import { answerPage } from "./layer.js";
import { load, tensor } from "./node_modules/tensorweft/dist/index.js";

answerPage({ load, tensor });
