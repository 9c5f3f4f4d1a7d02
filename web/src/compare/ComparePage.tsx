import { useAnswer, useWhole } from "../api/answers";
import { titleOf } from "../shell/AttemptChoice";
import type { Address, Parameters, View } from "../shell/address";
import type { PageProps } from "../shell/page";
import { Choice, Entry, Stepper } from "../ui/controls";
import { Problems } from "../ui/Problems";
import { Empty, Loaded } from "../ui/States";
import { Departure } from "./Departure";
import { Growth } from "./Growth";
import { Unmatched } from "./Unmatched";

const TOLERANCE = /^\+?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
/** These describe one comparison's rows, and mean nothing in the next. */
const UNPLACED = { offset: null, agreeing: null, first_pair: null, last_pair: null };

export function ComparePage({ view, verdict, address }: PageProps) {
  const runs = useWhole("runs", {}, (page) => page);
  const others = (runs.data?.items ?? [])
    .filter((each) => each.tensors && (each.run !== view.run || verdict.attempts.length > 1))
    .map((each) => each.run);
  const [other, tolerance] = [address.text("other"), address.text("tolerance")];
  const [rank, step] = [address.whole("rank"), address.whole("step")];
  const theirs = other ? { run: other, attempt: address.whole("other_attempt") } : undefined;
  const attempts = useAnswer("runs/{run}/verdict", other ? { run: other } : null);
  const among = attempts.stale ? [] : (attempts.data?.attempts ?? []);
  const set = (changes: Parameters) => address.set({ ...changes, ...UNPLACED });
  const readable = !tolerance || (TOLERANCE.test(tolerance) && Number.isFinite(Number(tolerance)));
  // A run is worth comparing with itself only in another attempt, so one is chosen: the latest that was abandoned.
  const choose = (name: string) => {
    const rest = name === view.run ? verdict.attempts.filter((each) => each.attempt !== view.attempt) : [];
    const attempt = rest.findLast((each) => each.abandoned_from !== null) ?? rest.at(-1);
    set({ other: name || null, other_attempt: attempt?.attempt });
  };
  return (
    <div class="stack">
      <div class="heading">
        <h1>Compare</h1>
        <div class="tools">
          <Choice
            label="With"
            value={other ?? ""}
            among={[["", "Choose a run"], ...others.map((each) => [each, each] as const)]}
            set={choose}
          />
          {among.length > 1 && (
            <Choice
              label="Its attempt"
              value={String(theirs?.attempt ?? "")}
              among={[["", "History"], ...among.map((each) => [String(each.attempt), titleOf(each)] as const)]}
              set={(value) => set({ other_attempt: value || null })}
            />
          )}
          <Stepper label="Rank" any="all" value={rank} among={verdict.ranks} set={(value) => set({ rank: value })} />
          <Stepper label="Step" any="all" value={step} among={verdict.steps} set={(value) => set({ step: value })} />
          <Entry
            label="Tolerance"
            hint="by dtype"
            size={9}
            value={tolerance ?? ""}
            set={(text) => set({ tolerance: text || null })}
          />
        </div>
      </div>
      {!readable ? (
        <section class="card" role="alert">
          <Empty title="That is not a tolerance">
            <p class="message">
              Give a number of 0 or more, such as 0.001 or 1e-3, in place of "{tolerance}". Leave it blank to go by each
              tensor's type.
            </p>
          </Empty>
        </section>
      ) : theirs ? (
        <Compared
          key={JSON.stringify(theirs)}
          views={[view, theirs]}
          address={address}
          options={{ rank, step, tolerance: tolerance ? Number(tolerance) : null }}
        />
      ) : (
        <section class="card">
          <Loaded from={runs}>
            {() => (
              <Empty
                title={others.length ? "Choose a run to compare with" : "This store has no other run with tensors"}
              >
                <p>Dumpline finds the first operator at which two runs part, and how the error grows from there.</p>
              </Empty>
            )}
          </Loaded>
        </section>
      )}
    </div>
  );
}

interface Props {
  views: [View, View];
  address: Address;
  options: { rank?: number; step?: number; tolerance: number | null };
}

function Compared({ views, address, options }: Props) {
  const [ours, theirs] = views;
  const asked = { ...ours, other_run: theirs.run, other_attempt: theirs.attempt, ...options };
  const answer = useWhole("runs/{run}/comparison", asked, (found) => found.growth);
  return (
    <Loaded from={answer} waiting="Comparing. This reads both dumps.">
      {(found) => (
        <>
          <Departure found={found} views={views} />
          <Problems problems={found.problems} caveats={found.caveats} />
          {found.growth.items.length > 0 && <Growth found={found} view={ours} address={address} />}
          {found.unmatched.items.length > 0 && <Unmatched key={JSON.stringify(options)} found={found} views={views} />}
        </>
      )}
    </Loaded>
  );
}
