// What this tab remembers across a reload.

function open() {
  try {
    return sessionStorage;
  } catch {
    return {}; // a frame on another site may be denied it, and then works until it is reloaded
  }
}

export const storage = open();
