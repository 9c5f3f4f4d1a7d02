import { useEffect, useRef } from "preact/hooks";
import type { Scope } from "../api/types";
import { whole } from "../text/numbers";
import { healthOf } from "./paint";

/** A large scope's groups, each coloured by the health of all that is in it. */
export function Groups({ scope, linkOf }: { scope: Scope; linkOf: (offset: number) => string }) {
  const { groups, boxes } = scope;
  const strip = useRef<HTMLElement>(null);
  useEffect(() => {
    strip.current?.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }, [scope.scope, boxes.offset]);
  if (groups.length < 2) return null;
  return (
    <nav class="groups" aria-label="Groups" ref={strip}>
      <span class="muted">
        {whole(boxes.offset + 1)}–{whole(boxes.offset + boxes.items.length)} of {whole(boxes.total)}, in groups:
      </span>
      {groups.map(({ offset, count, statistics }, at) => {
        const { tone, text } = healthOf(statistics);
        return (
          <a
            key={offset}
            href={linkOf(offset)}
            class={tone}
            title={`${whole(offset + 1)}–${whole(offset + count)}${text && `: ${text}`}`}
            aria-current={offset <= boxes.offset && boxes.offset < offset + count}
          >
            {at + 1}
          </a>
        );
      })}
    </nav>
  );
}
