import type { Page } from "../api/types";
import { whole } from "../text/numbers";
import { Icon } from "./Icon";

export const PAGE_ROWS = 50;

/** A page of a list that is all here. */
export function pageOf<T>(items: T[], offset: number): Page<T> {
  const start = offset < items.length ? offset : 0;
  const end = start + PAGE_ROWS;
  const next = end < items.length ? end : null;
  return { items: items.slice(start, end), offset: start, next_offset: next, total: items.length };
}

export function Pager({ page, go }: { page: Page<unknown>; go: (offset: number) => void }) {
  const { items, offset, next_offset: next, total } = page;
  if (!offset && next === null) return null;
  return (
    <nav class="pager" aria-label="Pages">
      <span class="muted">
        {whole(offset + 1)}–{whole(offset + items.length)}
        {total !== null && ` of ${whole(total)}`}
      </span>
      <button
        type="button"
        aria-label="Previous page"
        disabled={!offset}
        onClick={() => go(Math.max(0, offset - PAGE_ROWS))}
      >
        <Icon name="left" />
      </button>
      <button type="button" aria-label="Next page" disabled={next === null} onClick={() => go(next ?? 0)}>
        <Icon name="right" />
      </button>
    </nav>
  );
}
