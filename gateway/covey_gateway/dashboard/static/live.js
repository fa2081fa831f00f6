// What the page knows: the stream from the dashboard, answers to requests, and the address bar.

const SILENCE_MS = 6000;
const HIDDEN_POLL_MS = 5000;

export const state = { devices: new Map(), failure: "" };
let draw, queued, stream;
let heardAt = performance.now();

export function redraw() {
  queued ||= setTimeout(() => {
    queued = 0;
    draw();
  });
}

// The dashboard's clock, since a phone in a field may have another.
export const now = () => state.summary.time + (performance.now() - heardAt) / 1000;
export const feed = () =>
  performance.now() - heardAt > SILENCE_MS ? "no-dashboard" : (state.summary?.feed ?? "connecting");
export const isLive = () => feed() === "live";
export const isLinked = () => ["live", "no-root"].includes(feed());
export const hasGateway = () => Boolean(state.keys?.root);
// Carts raise no alerts, so a fleet of peers shows them only once there is one.
export const showsAlerts = () => hasGateway() || Boolean(state.alerts?.any_stored);

export const devices = () =>
  [...state.devices.values()].map((device) =>
    feed() === "no-dashboard"
      ? { ...device, state: "unknown", measured: false, warnings: [] }
      : device,
  );

function take({ devices = [], complete, ...parts }) {
  if (complete) state.devices.clear();
  for (const device of devices) state.devices.set(device.name, device);
  if (parts.summary && parts.summary.time !== state.summary?.time) heardAt = performance.now();
  Object.assign(state, parts);
  redraw();
}

// A browser allows one host few connections, so a hidden tab gives its own up, and asks instead.
function listen() {
  stream?.close();
  stream = null;
  if (document.hidden && state.summary) return;
  stream = new EventSource("api/stream");
  stream.onmessage = (event) => take(JSON.parse(event.data));
}

export function start(drawPage) {
  draw = drawPage;
  listen();
  document.addEventListener("visibilitychange", listen);
  setInterval(redraw, 1000);
  setInterval(() => {
    if (document.hidden) request("api/picture").then(take, () => {});
    if (document.hidden || feed() === "no-dashboard") listen();
  }, HIDDEN_POLL_MS);
}

async function request(path, options) {
  // Not relative to the document, whose address may hold a login, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(20000), ...options });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export async function post(path, content) {
  const headers = { "content-type": "application/json" };
  try {
    await request(path, { method: "POST", headers, body: JSON.stringify(content) });
    state.failure = "";
  } catch (error) {
    state.failure = `That was not saved: ${error.message}`;
  }
  redraw();
}

export const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

// A function that gives the latest answer, and asks again when the path or the version changes.
export function resource() {
  let answer, asked, busy;
  return (path, version) => {
    const wanted = `${path} ${version} ${feed()}`;
    if (wanted !== asked && !busy) {
      [asked, busy] = [wanted, true];
      request(path)
        .then((fresh) => (answer = { path, fresh }))
        .catch(() => new Promise((done) => setTimeout(done, 2000)).then(() => (asked = null)))
        .finally(() => {
          busy = false;
          redraw();
        });
    }
    return answer?.path.split("?")[0] === path.split("?")[0] ? answer.fresh : undefined;
  };
}

export function route() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [view, name] = path.split("/");
  return { view, name, params: Object.fromEntries(new URLSearchParams(search)) };
}

export function setParams(changes) {
  const search = String(query({ ...route().params, ...changes }));
  location.replace(`${location.hash.split("?")[0] || "#/"}${search && "?"}${search}`);
  redraw();
}
