import { runAndCount } from "./consumer.js";

console.log(JSON.stringify(await runAndCount(JSON.parse(process.argv[2]))));
