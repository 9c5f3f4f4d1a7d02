import type { ComponentType } from "preact";
import { useErrorBoundary, useState } from "preact/hooks";
import { Revision, useAnswer } from "../api/answers";
import { useEvents } from "../api/events";
import type { Run } from "../api/types";
import { ComparePage } from "../compare/ComparePage";
import { GraphPage } from "../graph/GraphPage";
import { OverviewPage } from "../overview/OverviewPage";
import { PassesPage } from "../passes/PassesPage";
import { Progress } from "../runs/Progress";
import { TensorPage } from "../tensor/TensorPage";
import { TensorsPage } from "../tensors/TensorsPage";
import { Badge } from "../ui/Badge";
import { Empty, Loaded } from "../ui/States";
import { WatchpointsPage } from "../watchpoints/WatchpointsPage";
import { type Address, type PageName, pageLink } from "./address";
import { Frame } from "./Frame";
import { hasOnlyGraphs, type PageProps } from "./page";

const PAGES: Record<PageName, [string, ComponentType<PageProps>]> = {
  "": ["Overview", OverviewPage],
  graph: ["Graph", GraphPage],
  tensors: ["Tensors", TensorsPage],
  tensor: ["Tensor", TensorPage],
  watchpoints: ["Watchpoints", WatchpointsPage],
  compare: ["Compare", ComparePage],
  passes: ["Compiler passes", PassesPage],
};

export function RunShell({ name, address }: { name: string; address: Address }) {
  const first = useAnswer("runs/{run}", { run: name });
  const [told, setTold] = useState<Run | "deleted">();
  const connected = useEvents(name, (event) => {
    if (event.type === "run") setTold(event.run);
    if (event.type === "deleted") setTold("deleted");
  });
  const run = told === "deleted" ? undefined : (told ?? first.data);
  const asked = address.parts[2] ?? "";
  const page = Object.hasOwn(PAGES, asked) ? (asked as PageName) : "";
  const tabs: PageName[] =
    run && hasOnlyGraphs(run) ? ["", "graph", "passes"] : ["", "graph", "tensors", "watchpoints", "compare"];
  const tab = page === "tensor" ? "tensors" : page;

  const bar = (
    <>
      <span class="run-name" title={name}>
        {name}
      </span>
      {run && <Badge kind={run.status} />}
      {run && (
        <nav class="tabs" aria-label="Pages of this run">
          {tabs.map((each) => (
            <a key={each} href={pageLink(name, each)} aria-current={each === tab ? "page" : undefined}>
              {PAGES[each][0]}
            </a>
          ))}
        </nav>
      )}
      {run && (run.progress.busy || !run.finished) && <Progress run={run} />}
    </>
  );
  return (
    <Frame title={`${name} · ${PAGES[page][0]}`} bar={bar} connected={connected} full={page === "graph"}>
      {run ? (
        <Revision.Provider value={`${run.progress.revision} ${run.progress.busy} ${run.progress.queued_changes}`}>
          <Page run={run} page={page} address={address} />
        </Revision.Provider>
      ) : told === "deleted" ? (
        <Empty title="This run was deleted">
          <a href="#/runs">See all runs</a>
        </Empty>
      ) : (
        <Loaded from={first}>{() => null}</Loaded>
      )}
    </Frame>
  );
}

function Page({ run, page, address }: { run: Run; page: PageName; address: Address }) {
  const verdict = useAnswer("runs/{run}/verdict", { run: run.run });
  const [error, reset] = useErrorBoundary(console.error);
  const Chosen = PAGES[page][1];
  if (error) {
    return (
      <Empty title="This page could not be drawn">
        <p>This is a bug in Dumpline: {String(error)}</p>
        <button type="button" onClick={reset}>
          Try again
        </button>
      </Empty>
    );
  }
  return <Loaded from={verdict}>{(found) => <Chosen run={run} verdict={found} address={address} />}</Loaded>;
}
