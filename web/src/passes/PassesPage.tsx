import { useWhole } from "../api/answers";
import type { Stage } from "../api/types";
import type { PageProps } from "../shell/page";
import { whole } from "../text/numbers";
import { Search } from "../ui/controls";
import { Problems } from "../ui/Problems";
import { Empty, Loaded } from "../ui/States";
import { Changes } from "./Changes";
import { Trace } from "./Trace";
import "./passes.css";

export function PassesPage(props: PageProps) {
  const { view, address } = props;
  const answer = useWhole("runs/{run}/passes", { ...view, rank: address.whole("rank") }, (found) => found.stages);
  const stages = answer.data?.stages.items ?? [];
  const parsed = stages.filter((each) => each.operators !== null);
  const earlier = (stage: Stage) => parsed.slice(0, parsed.indexOf(stage)).filter((each) => each.graph === stage.graph);
  const chosen =
    parsed.find((each) => each.name === address.text("stage")) ?? parsed.find((each) => each.earlier) ?? parsed[0];
  const most = Math.max(1, ...parsed.map((each) => each.operators ?? 0));
  const match = address.text("match") ?? "";
  return (
    <div class="stack">
      <div class="heading">
        <h1>Compiler passes</h1>
        <Search label="Follow operators by name" value={match} set={(text) => address.set({ match: text || null })} />
      </div>
      <Loaded from={answer}>
        {({ skipped }) => (
          <div class="passes">
            <nav class="card" aria-label="Stages">
              <h3>Stage and operators</h3>
              <ol>
                {stages.map((each) => (
                  <li key={each.name}>
                    <a
                      href={each.operators === null ? undefined : address.with({ stage: each.name, against: null })}
                      aria-current={each === chosen}
                      title={each.graph ? `Graph ${each.graph}` : "No file of this stage can be parsed"}
                      style={{ "--share": `${(100 * (each.operators ?? 0)) / most}%` }}
                    >
                      <span>{each.name}</span>
                      {whole(each.operators)}
                    </a>
                  </li>
                ))}
              </ol>
            </nav>
            <div class="stack">
              {match && <Trace {...props} text={match} stage={chosen?.name} />}
              {chosen ? (
                <Changes {...props} key={chosen.name} stage={chosen} earlier={earlier(chosen)} />
              ) : (
                <Empty title="No stage has a file that can be parsed" />
              )}
              <Problems problems={skipped.items} caveats={[]} />
            </div>
          </div>
        )}
      </Loaded>
    </div>
  );
}
