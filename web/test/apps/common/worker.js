import { load, tensor } from "tensorweft";

import { answerPage } from "./layer.js";

answerPage({ load, tensor });
