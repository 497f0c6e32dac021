// Has public/offline.js keep the app's own files. The model is kept by Tensorweft's `cache` option.

export async function keepForOffline(): Promise<void> {
  try {
    const { serviceWorker } = navigator;
    await serviceWorker.register("./offline.js");
    if (serviceWorker.controller) return;
    const claimed = new Promise((resolve) => serviceWorker.addEventListener("controllerchange", resolve));
    (await serviceWorker.ready).active?.postMessage("claim");
    await claimed;
    // These came before it did.
    const loaded = [location.href, ...performance.getEntriesByType("resource").map(({ name }) => name)];
    await Promise.all(loaded.map((url) => fetch(url)));
  } catch (error) {
    console.warn("This page will not work offline.", error);
  }
}
