// Writes a zip file of up to 4 GB, without compression, which media would not gain from.

const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});

async function crc32(blob) {
  let crc = ~0;
  const reader = blob.stream().getReader();
  for (let read; !(read = await reader.read()).done; ) {
    for (let at = 0; at < read.value.length; at++) crc = CRC_TABLE[(crc ^ read.value[at]) & 255] ^ (crc >>> 8);
  }
  return ~crc;
}

const short = (...values) => new Uint16Array(values);
const long = (...values) => new Uint32Array(values);

/** `members` maps names in ASCII to blobs. */
export async function zip(members) {
  const [contents, directory] = [[], []];
  let offset = 0;
  for (const [name, blob] of members) {
    // Version 2.0, no flags, stored, 1 January 1980, the checksum, both sizes, no extra field.
    const header = [short(20, 0, 0, 0, 33), long(await crc32(blob), blob.size, blob.size), short(name.length, 0)];
    contents.push(new Blob([long(0x04034b50), ...header, name, blob]));
    directory.push(long(0x02014b50), short(20), ...header, short(0, 0, 0), long(0, offset), name);
    offset += contents.at(-1).size;
  }
  const end = [long(0x06054b50), short(0, 0, members.size, members.size), long(new Blob(directory).size, offset), short(0)];
  return new Blob([...contents, ...directory, ...end]);
}
