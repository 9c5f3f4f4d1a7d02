import { useAnswer } from "../api/answers";
import type { Difference, Tensor } from "../api/types";
import type { PageProps } from "../shell/page";
import { figure, whole } from "../text/numbers";
import { nonFiniteOf } from "../text/tensors";
import { Card } from "../ui/Card";
import { Entry, Stepper } from "../ui/controls";
import { Facts } from "../ui/Facts";
import { Empty, Failed, Loaded } from "../ui/States";
import { Elements } from "./Elements";
import { sliceAround } from "./sheet";

/** A slice of the tensor, or of its difference from another step, rank or attempt. It opens on the first NaN or Inf. */
export function ValuesCard({ view, verdict, address, row }: PageProps & { row: Tensor }) {
  const { rank, step, occurrence } = row;
  const which = { ...view, tensor: `${row.node}:${row.side}:${row.slot}`, rank, step, occurrence };
  const [dumped, shape, typed] = [row.histogram !== null, row.shape ?? [], address.text("slice")];
  const seeks = dumped && !typed && Boolean(nonFiniteOf(row));
  const spoilt = useAnswer("runs/{run}/values/non-finite", seeks ? { ...which, limit: 1 } : null);
  const slice = typed ?? sliceAround(shape, spoilt.data?.first[0]?.position);
  const asked = dumped && !spoilt.stale && !spoilt.error ? { ...which, slice: shape.length ? slice : null } : null;
  const other = {
    other_step: address.whole("other_step"),
    other_rank: address.whole("other_rank"),
    other_attempt: address.whole("other_attempt"),
  };
  const compares = Object.values(other).some((each) => each !== undefined);
  const values = useAnswer("runs/{run}/values", compares ? null : asked);
  const difference = useAnswer("runs/{run}/values/difference", compares && asked ? { ...asked, ...other } : null);
  if (!dumped) {
    return (
      <Card title="Values">
        <Empty title="The dump holds only statistics">
          <p>To see this tensor's values, dump whole tensors.</p>
        </Empty>
      </Card>
    );
  }
  const against = (label: string, name: keyof typeof other, among: number[]) =>
    among.length > 1 && (
      <Stepper
        label={label}
        any="none"
        value={other[name]}
        among={among}
        set={(value) => address.set({ [name]: value })}
      />
    );
  const tools = (
    <>
      {shape.length > 0 && (
        <Entry label="Slice" size={24} value={slice} set={(text) => address.set({ slice: text || null })} />
      )}
      {against("Difference from step", "other_step", verdict.steps)}
      {against("Difference from rank", "other_rank", verdict.ranks)}
      {against(
        "Difference from attempt",
        "other_attempt",
        verdict.attempts.map((each) => each.attempt),
      )}
      {compares && (
        <a class="button" href={address.with({ other_step: null, other_rank: null, other_attempt: null })}>
          Show the values
        </a>
      )}
    </>
  );
  return (
    <Card title={compares ? "Difference" : "Values"} tools={tools}>
      {spoilt.error ? (
        <Failed error={spoilt.error} retry={spoilt.retry} />
      ) : compares ? (
        <Loaded from={difference}>{(found) => <Differences found={found} attempt={other.other_attempt} />}</Loaded>
      ) : (
        <Loaded from={values}>{(found) => <Elements key={found.slice} {...found} />}</Loaded>
      )}
    </Card>
  );
}

function Differences({ found, attempt }: { found: Difference; attempt?: number }) {
  const rank = attempt === undefined ? "Rank" : `Attempt ${attempt}, rank`;
  return (
    <>
      <Facts
        tiles
        facts={[
          ["This slice, less that of", `${rank} ${found.other.rank}, step ${found.other.step}`],
          ["Changed", `${whole(found.changed_count)} of ${whole(found.count)}`],
          ["Mean |difference|", figure(found.abs_mean_diff)],
          ["Largest", figure(found.max_abs_diff)],
          ["Largest relative", figure(found.max_rel_diff)],
          ["Cosine", figure(found.cosine, 7)],
        ]}
      />
      {found.values ? (
        <Elements key={found.slice} slice={found.slice} shape={found.shape} values={found.values} />
      ) : (
        <Empty title="Too many elements to draw">Give a smaller slice.</Empty>
      )}
    </>
  );
}
