import { createTrainer, layers, scope, tensor, type DeviceChoice, type Epoch, type Layer } from "tensorweft";

import { drawLoss, drawPlane } from "./draw.js";
import { CLASSES, grid, spirals } from "./spirals.js";

const EPOCHS = 40;

const find = <T extends HTMLElement>(id: string): T => document.getElementById(id) as T;
const [status, toggle, save] = [find("status"), find<HTMLButtonElement>("toggle"), find<HTMLAnchorElement>("save")];

async function start(): Promise<void> {
  const { points, labels } = spirals(480);
  const [x, y, plane] = [tensor(points), tensor(labels, undefined, "i32"), tensor(grid(50))];
  const relu: Layer = (x) => x.relu();
  const network = layers.sequential(layers.dense(32), relu, layers.dense(32), relu, layers.dense(CLASSES));
  const device = (new URLSearchParams(location.search).get("device") ?? "auto") as DeviceChoice;
  const trainer = await createTrainer(network, [x], { device, optimizer: { name: "adam", rate: 0.01 } });
  const losses: number[] = [];

  const draw = async (text: string): Promise<void> => {
    const classes = await scope(() => trainer.predict([plane]).argmax().cast("i32").data());
    drawPlane(find("plane"), classes, points, labels);
    drawLoss(find("loss"), losses);
    const { name, software, reason } = trainer.device;
    status.textContent = `${text}\nOn ${name}${software ? ", in software" : ""}, because ${reason}.`;
  };
  const onEpoch = ({ number, training: { loss, accuracy = 0 } }: Epoch): Promise<void> =>
    draw(`Epoch ${number} of ${EPOCHS}: loss ${loss.toFixed(3)}, ${(100 * accuracy).toFixed(1)}% right.`);

  let running: AbortController | undefined;
  const train = async (): Promise<void> => {
    const { signal } = (running = new AbortController());
    toggle.textContent = "Pause";
    try {
      await trainer.fit([x], y, {
        epochs: EPOCHS,
        batch: 48,
        signal,
        onEpoch,
        onStep: ({ loss }) => void losses.push(loss),
      });
    } catch (error) {
      if (!signal.aborted) throw error;
    }
    URL.revokeObjectURL(save.href);
    Object.assign(save, { href: URL.createObjectURL(new Blob([await trainer.export()])), hidden: false });
    Object.assign(toggle, trainer.epochs < EPOCHS ? { textContent: "Go on" } : { textContent: "Done", disabled: true });
    running = undefined;
  };
  toggle.addEventListener("click", () => (running ? running.abort() : void train().catch(fail)));
  await draw("The network has not learned anything yet.");
  toggle.disabled = false;
}

function fail(error: unknown): void {
  status.textContent = String(error);
  toggle.disabled = true;
}

start().catch(fail);
