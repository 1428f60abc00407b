export const $ = (selector, within = document) => within.querySelector(selector);

export const buttonFor = (action) => $(`[data-action="${action}"]`);

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

/** Only for HTML from the server's templates, which escape all text. */
export function parse(html) {
  return element("template", { innerHTML: html }).content;
}
