// A chat's files are served only to a request that bears its key, which no `src` can do. So the
// templates name them in `data-src` and `data-poster`, and each is fetched when it comes into view.

import { element } from "./dom.js";
import { emit, key } from "./link.js";

const forgetting = new FinalizationRegistry((address) => URL.revokeObjectURL(address));

/** Give `target[property]` the file at `url`, for as long as `target` lives. */
async function fill(target, property, url) {
  const response = await fetch(url, { headers: { "X-Chat": key } });
  if (!response.ok) throw new Error(response.status, { cause: (await response.json()).detail });
  target[property] = URL.createObjectURL(await response.blob());
  forgetting.register(target, target[property]);
}

const tell = () => emit("error", { text: "A file could not be fetched. Reload to try again." });

/** A large recording waits for its play button. */
function fetchOnPlay(player) {
  player.src = player.dataset.src; // not preloaded; with no `src` there would be no play button
  player.onplay = async () => {
    player.onplay = null;
    player.removeAttribute("src");
    player.load();
    player.autoplay = true;
    player.ariaBusy = "true";
    await fill(player, "src", player.dataset.src).catch(tell);
    player.ariaBusy = "false";
  };
}

async function show(target) {
  const { src, poster } = target.dataset;
  if (poster) await fill(target, "poster", poster);
  if (target.preload === "none") fetchOnPlay(target);
  else await fill(target, "src", src);
}

const inView = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    inView.unobserve(target);
    show(target).catch(() => target.isConnected && tell()); // a file goes when its message does
  }
});

export function withFiles(part) {
  for (const target of part.querySelectorAll("[data-src]")) inView.observe(target);
  return part;
}

/** Resolves to whether the file came. */
export async function download(url) {
  const link = element("a", { download: url.split("?")[0].split("/").at(-1) });
  try {
    await fill(link, "href", url);
  } catch (error) {
    emit("error", { text: error.cause ?? `${link.download} could not be fetched. Try again.` });
    return false;
  }
  link.click();
  return true;
}
