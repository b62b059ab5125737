/**
 * Keeps the site for use offline.
 *
 * The page comes from the host if that answers, so a new build shows at the next visit. Every other
 * file has its hash in its name, and comes from the cache. The build before this one is kept too,
 * for the tabs that are still running it.
 */

declare const self: ServiceWorkerGlobalScope;
declare const BUILD: string;
declare const ASSETS: string[];

const PATIENCE_MS = 3000;
const PREFIX = `tilebasic ${self.registration.scope} `;
const CACHE = PREFIX + BUILD;
const PAGES = ["./", "licenses.txt"];

async function install(): Promise<void> {
  const cache = await caches.open(CACHE);
  await Promise.all(
    ASSETS.map(async (name) => {
      const earlier = await caches.match(name);
      await (earlier ? cache.put(name, earlier) : cache.add(name));
    }),
  );
  await cache.addAll(PAGES.map((name) => new Request(name, { cache: "no-cache" })));
  await self.skipWaiting();
}

async function activate(): Promise<void> {
  const older = (await caches.keys()).filter((name) => name.startsWith(PREFIX) && name !== CACHE);
  await Promise.all(older.slice(0, -1).map((name) => caches.delete(name)));
  await self.clients.claim();
}

async function page(request: Request, name: string): Promise<Response> {
  const kept = await caches.match(name, { cacheName: CACHE });
  if (!kept) return fetch(request);
  const fresh = fetch(request, { cache: "no-cache" }).then(
    (response) => (response.status < 400 ? response : kept),
    () => kept,
  );
  return Promise.race([fresh, new Promise<Response>((use) => setTimeout(use, PATIENCE_MS, kept))]);
}

self.addEventListener("install", (event) => event.waitUntil(install()));
self.addEventListener("activate", (event) => event.waitUntil(activate()));
self.addEventListener("fetch", (event) => {
  const { request } = event;
  const { scope } = self.registration;
  if (request.method !== "GET" || !request.url.startsWith(scope)) return;
  const name = request.url
    .slice(scope.length)
    .replace(/[?#].*/, "")
    .replace(/^(index\.html)?$/, "./");
  if (PAGES.includes(name)) event.respondWith(page(request, name));
  else if (name.startsWith("assets/")) {
    event.respondWith(caches.match(request).then((kept) => kept ?? fetch(request)));
  }
});

export {};
