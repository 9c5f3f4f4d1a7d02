/** What has been typed into a form and not saved. It outlasts a visit to another page, and a reload of the tab. */
import { useState } from "preact/hooks";
import type { Definition } from "./conditions";

export interface Draft {
  /** By field, the text of those that were touched. */
  texts: Record<string, string>;
  /** The saved watchpoint at the first touch, which someone else may change or remove. */
  definition?: Definition;
  version?: string;
}

const UNTOUCHED: Draft = { texts: {} };

/** Setting null discards it. */
export function useDraft(name: string): [Draft, (draft: Draft | null) => void] {
  const key = `dumpline-draft ${location.pathname} ${name}`;
  const [draft, setDraft] = useState<Draft>(() => JSON.parse(sessionStorage.getItem(key) ?? "null") ?? UNTOUCHED);
  const set = (next: Draft | null) => {
    if (next) sessionStorage.setItem(key, JSON.stringify(next));
    else sessionStorage.removeItem(key);
    setDraft(next ?? UNTOUCHED);
  };
  return [draft, set];
}
