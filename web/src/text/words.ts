export const capital = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

/** A key such as last_equal_step, for people. */
export const worded = (key: string): string => capital(key.replaceAll("_", " "));

export const spelled = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));

/** A name's scope, with its last slash, and the rest. */
export function split(name: string): [string, string] {
  const at = name.lastIndexOf("/", name.length - 2) + 1;
  return [name.slice(0, at), name.slice(at)];
}
