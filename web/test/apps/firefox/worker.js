import { answerPage } from "/common/layer.js";
import { configure, load, tensor } from "/dist/index.js";

// The page's own runtime takes the build with threads; this covers the one that most sites get.
configure({ threads: 1 });
answerPage({ load, tensor });
