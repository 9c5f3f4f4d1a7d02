/** Which runs the list shows, and in what order. */
import type { Run } from "../api/types";
import type { Address } from "../shell/address";
import { lastSeenOf } from "./Progress";
import { lookOf } from "./StatusBadge";

const GRAVITY = { fault: 3, warning: 2, incomplete: 1, healthy: 0 };
const KEYS = {
  status: (run: Run) => GRAVITY[lookOf(run)],
  run: (run: Run) => run.run,
  warnings: (run: Run) => run.warnings,
  ranks: (run: Run) => run.ranks.length,
  steps: (run: Run) => run.step_count,
  seen: (run: Run) => Date.parse(lastSeenOf(run)),
};
export type Sort = keyof typeof KEYS;

export const FILTERS = {
  all: ["All", () => true],
  fault: ["With a fault", (run) => run.faults > 0],
  warning: ["With a warning", (run) => run.warnings > 0],
  incomplete: ["Incomplete", (run) => run.status === "incomplete"],
  healthy: ["Healthy", (run) => lookOf(run) === "healthy"],
  unfinished: ["Not finished", (run) => !run.finished || run.ending === "cut off" || run.is_stalled],
} satisfies Record<string, [string, (run: Run) => boolean]>;
type Filter = keyof typeof FILTERS;

const NATURAL = new Intl.Collator("en", { numeric: true });

export const filterOf = (address: Address): Filter =>
  address.choice("status", Object.keys(FILTERS) as Filter[]) ?? "all";

/** Names ascend at first, and the rest descend. */
export function orderOf(address: Address): { sort?: Sort; order: "ascending" | "descending" } {
  const sort = address.choice("sort", Object.keys(KEYS) as Sort[]);
  return { sort, order: (sort === "run") === address.flag("reverse") ? "descending" : "ascending" };
}

export function listed(runs: Run[], address: Address): Run[] {
  const [text, passes] = [(address.text("match") ?? "").trim().toLowerCase(), FILTERS[filterOf(address)][1]];
  const { sort, order } = orderOf(address);
  const sorted = (one: Run, other: Run) => {
    if (!sort) return Number(one.finished) - Number(other.finished) || newer(one, other);
    const [a, b] = [KEYS[sort](one), KEYS[sort](other)];
    return (order === "ascending" ? 1 : -1) * (typeof a === "string" ? NATURAL.compare(a, String(b)) : a - Number(b));
  };
  return runs
    .filter((run) => passes(run) && matches(run, text))
    .sort((one, other) => sorted(one, other) || NATURAL.compare(one.run, other.run));
}

/** Each word is part of the name or of a tag. `KEY=VALUE` is a whole tag, so that `lr=0.1` leaves out `lr=0.15`. */
function matches(run: Run, text: string): boolean {
  const tags = Object.entries(run.tags).map(([key, value]) => `${key}=${value}`.toLowerCase());
  const has = (word: string) =>
    run.run.toLowerCase().includes(word) ||
    tags.some((tag) => (/=./.test(word) ? spelt(tag) === spelt(word) : tag.includes(word)));
  return has(text) || text.split(/\s+/).every(has);
}

/** With its value in one spelling if that is a number, so that `lr=3e-3` finds `lr=0.003`. */
const spelt = (tag: string) =>
  tag.replace(/=([-+.\de]+)$/, (all, value) => (Number.isNaN(Number(value)) ? all : `=${Number(value)}`));

/** Live runs stay in the order of their names, or they would change places at every step. */
const newer = (one: Run, other: Run): number => (one.finished ? other.updated.localeCompare(one.updated) : 0);
