import { useEffect, useState } from "preact/hooks";
import { Revision, useWhole } from "../api/answers";
import { useEvents } from "../api/events";
import type { Run } from "../api/types";
import { type Address, pageLink } from "../shell/address";
import { Frame } from "../shell/Frame";
import { Choice, Search } from "../ui/controls";
import { Pager, pageOf } from "../ui/Pager";
import { Empty, Loaded } from "../ui/States";
import { FILTERS, filterOf, listed } from "./listing";
import { Overlay, overlaidOf } from "./Overlay";
import { RunsTable } from "./RunsTable";

/** What the stream has said of a run since the list was read. Null if it was deleted. */
type News = Run | null;

export function RunsPage({ address }: { address: Address }) {
  const answer = useWhole("runs", {}, (page) => page);
  const [{ news }, setNews] = useState({ news: new Map<string, News>() });
  const connected = useEvents(undefined, (event) => {
    if (event.type === "run") news.set(event.run.run, event.run);
    if (event.type === "deleted") news.set(event.run, null);
    setNews({ news });
  });

  const all = new Map<string, News>([...(answer.data?.items ?? []).map((run) => [run.run, run] as const), ...news]);
  const rows = [...all.values()].filter((each) => each !== null);
  const only = answer.data && !address.parts.length && rows.length === 1 ? rows[0]?.run : undefined;
  useEffect(() => {
    if (only !== undefined) location.replace(pageLink({ run: only }));
  }, [only]);

  const match = address.text("match") ?? "";
  const shown = listed(rows, address);
  const overlaid = overlaidOf(address).flatMap((name) => all.get(name) ?? []);
  const page = pageOf(shown, address.whole("offset") ?? 0);
  return (
    <Frame title="Runs" connected={connected}>
      <div class="stack">
        <div class="heading">
          <h1>Runs</h1>
          <div class="tools">
            <Choice
              label="Show"
              value={filterOf(address)}
              among={Object.entries(FILTERS).map(([name, [title]]) => [name, title])}
              set={(status) => address.set({ status: status === "all" ? null : status, offset: null })}
            />
            <Search
              label="Find a run or a tag"
              value={match}
              set={(text) => address.set({ match: text || null, offset: null })}
            />
          </div>
        </div>
        {overlaid.length > 0 && (
          <Revision.Provider value={overlaid.map(({ progress }) => progress.revision).join()}>
            <Overlay runs={overlaid.map(({ run }) => run)} address={address} />
          </Revision.Provider>
        )}
        <section class="card">
          <Loaded from={answer}>
            {() =>
              shown.length ? (
                <>
                  <RunsTable rows={page.items} overlaid={overlaid.map(({ run }) => run)} address={address} />
                  <Pager page={page} go={(offset) => address.set({ offset })} />
                </>
              ) : rows.length ? (
                <Empty title="No run matches" />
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
