// A service worker. It asks the network first, and without one answers with the copy that it kept.

const APP_FILE = /html|css|javascript|wasm/;

async function answer(request) {
  const cache = await caches.open("app");
  try {
    const response = await fetch(request);
    if (response.ok && APP_FILE.test(response.headers.get("content-type"))) await cache.put(request, response.clone());
    return response;
  } catch {
    return (await cache.match(request, { ignoreVary: true })) ?? Response.error();
  }
}

addEventListener("message", () => self.clients.claim());
addEventListener("fetch", (event) => {
  const { method, url } = event.request;
  if (method === "GET" && new URL(url).origin === location.origin) event.respondWith(answer(event.request));
});
