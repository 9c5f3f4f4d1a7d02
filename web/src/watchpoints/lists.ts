/** A list as the text of one field. Commas divide it, except within brackets or double quotes. */

/** "names" are divided at any comma. A regular expression can hold a bare one, so it takes a comma and a space. */
export type ListKind = "names" | "regexes" | "spans";

const QUOTED = /^"((?:[^"]|"")*)"$/;
const BRACKETED = String.raw`\((?:[^()]|\([^()]*\))*\)|\[(?:[^[\]]|\[[^[\]]*\])*\]|\{[^{}]*\}`;
const itemPattern = (comma: string) =>
  new RegExp(String.raw`\s*(?:"(?:[^"]|"")*"\s*(?=${comma}|$)|(?:\\.|${BRACKETED}|(?!${comma}).)+)`, "gs");
const ITEMS = { names: itemPattern(","), regexes: itemPattern(String.raw`,(?:\s|$)`) };

export function itemsOf(text: string, kind: ListKind): string[] {
  // 1,500 stays whole, for the server to ask whether it is one number or two.
  const pieces = kind === "spans" ? text.split(/,(?:\s|$)/) : (text.match(ITEMS[kind]) ?? []);
  return pieces.map((piece) => unquoted(piece.trim())).filter(Boolean);
}

export function listText(items: string[], kind: ListKind): string {
  if (kind === "spans") return items.join(", ");
  // An open bracket would swallow the commas after it, once a later item closed it.
  const isPlain = (item: string) =>
    !item.startsWith('"') && [item, `${item}, )]}`].every((text) => itemsOf(text, kind)[0] === item);
  return items.map((item) => (isPlain(item) ? item : `"${item.replaceAll('"', '""')}"`)).join(", ");
}

const unquoted = (piece: string): string => QUOTED.exec(piece)?.[1]?.replaceAll('""', '"') ?? piece;
