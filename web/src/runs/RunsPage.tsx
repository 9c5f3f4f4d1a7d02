import { useEffect, useState } from "preact/hooks";
import { useWhole } from "../api/answers";
import { useEvents } from "../api/events";
import type { Run } from "../api/types";
import { type Address, pageLink } from "../shell/address";
import { Frame } from "../shell/Frame";
import { Search } from "../ui/controls";
import { Pager, pageOf } from "../ui/Pager";
import { Empty, Loaded } from "../ui/States";
import { RunsTable } from "./RunsTable";

/** What the stream has said of a run since the list was read. Null if it was deleted. */
type News = Run | null;

export function RunsPage({ address }: { address: Address }) {
  const listed = useWhole("runs", {}, (page) => page);
  const [{ news }, setNews] = useState({ news: new Map<string, News>() });
  const connected = useEvents(undefined, (event) => {
    if (event.type === "run") news.set(event.run.run, event.run);
    if (event.type === "deleted") news.set(event.run, null);
    setNews({ news });
  });

  const all = new Map<string, News>([...(listed.data?.items ?? []).map((run) => [run.run, run] as const), ...news]);
  const rows = [...all.values()].filter((each) => each !== null);
  const only = listed.data && !address.parts.length && rows.length === 1 ? rows[0]?.run : undefined;
  useEffect(() => {
    if (only !== undefined) location.replace(pageLink({ run: only }));
  }, [only]);

  const match = address.text("match") ?? "";
  const shown = rows
    .filter((run) => run.run.toLowerCase().includes(match.trim().toLowerCase()))
    .sort((one, other) => Number(one.finished) - Number(other.finished) || newer(one, other));
  const page = pageOf(shown, address.whole("offset") ?? 0);
  return (
    <Frame title="Runs" connected={connected}>
      <div class="stack">
        <div class="heading">
          <h1>Runs</h1>
          <Search label="Find a run" value={match} set={(text) => address.set({ match: text || null, offset: null })} />
        </div>
        <section class="card">
          <Loaded from={listed}>
            {() =>
              shown.length ? (
                <>
                  <RunsTable rows={page.items} />
                  <Pager page={page} go={(offset) => address.set({ offset })} />
                </>
              ) : rows.length ? (
                <Empty title="No run has that in its name" />
              ) : (
                <Empty title="This store has no runs yet">
                  <p>
                    Run <code>dumpline analyze PATH</code> with the same store, and the run appears here.
                  </p>
                </Empty>
              )
            }
          </Loaded>
        </section>
      </div>
    </Frame>
  );
}

/** Live runs stay in the order of their names, or they would change places at every step. */
function newer(one: Run, other: Run): number {
  return (one.finished && other.updated.localeCompare(one.updated)) || one.run.localeCompare(other.run);
}
