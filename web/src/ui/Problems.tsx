import { useState } from "preact/hooks";
import type { Problem } from "../api/types";
import { counted } from "../text/numbers";
import { Card } from "./Card";
import { Icon } from "./Icon";
import { Breakable } from "./Name";
import { Pager, pageOf } from "./Pager";

/** What could not be read, and the doubts that remain. */
export function Problems({ problems, caveats }: { problems: Problem[]; caveats: string[] }) {
  const [offset, setOffset] = useState(0);
  const page = pageOf(problems, offset);
  if (!problems.length && !caveats.length) return null;
  return (
    <Card title={problems.length ? `${counted(problems.length, "problem")} with the data` : "Caveats"}>
      <ul class="remarks">
        {page.items.map(({ path, reason }) => (
          <li key={path + reason} class="warning">
            <Icon name="warning" />
            <span>
              <code>
                <Breakable text={path} />
              </code>{" "}
              {reason}
            </span>
          </li>
        ))}
        {caveats.map((caveat) => (
          <li key={caveat} class="note">
            <Icon name="note" />
            <span>{caveat}</span>
          </li>
        ))}
      </ul>
      <Pager page={page} go={setOffset} />
    </Card>
  );
}
