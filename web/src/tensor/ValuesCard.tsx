import { useAnswer } from "../api/answers";
import type { Tensor } from "../api/types";
import type { PageProps } from "../shell/page";
import { whole } from "../text/numbers";
import { Card } from "../ui/Card";
import { Entry, Stepper } from "../ui/controls";
import { Empty, Failed, Loaded } from "../ui/States";
import { Changes } from "./Changes";
import { Elements } from "./Elements";
import { cellOf, useSought } from "./opening";
import { questionOf } from "./question";
import { sliceAround } from "./sheet";

const LISTED_CHANGES = 5;

/** A slice of the tensor, or of its difference from another step, rank or attempt, around the element that matters. */
export function ValuesCard({ view, verdict, address, row }: PageProps & { row: Tensor }) {
  const [which, shape, typed] = [questionOf(view, row), row.shape ?? [], address.text("slice")];
  const other = {
    other_step: address.whole("other_step"),
    other_rank: address.whole("other_rank"),
    other_attempt: address.whole("other_attempt"),
  };
  const compares = Object.values(other).some((each) => each !== undefined);
  // A running job's new steps leave these values as they are. Only a restart can replace them.
  const version = `${row.fingerprint} ${verdict.attempts.length}`;
  const overall = compares && which ? { ...which, ...other, limit: LISTED_CHANGES, values: false } : null;
  const changes = useAnswer("runs/{run}/values/difference", overall, version);
  const cell = cellOf(address, shape);
  const sought = useSought(address, row, cell || typed || compares ? null : which, version);
  const lead = compares && !cell && !typed ? { ...changes, data: changes.data?.largest[0]?.position } : sought;
  const slice = typed ?? sliceAround(shape, cell ?? lead.data);
  const asked = which && !lead.stale && !lead.error ? { ...which, slice: shape.length ? slice : null } : null;
  const values = useAnswer("runs/{run}/values", compares ? null : asked, version);
  const sliced = compares && asked ? { ...asked, ...other, limit: 1 } : null;
  const difference = useAnswer("runs/{run}/values/difference", sliced, version);
  if (!which) {
    return (
      <Card title="Values">
        <Empty title="The dump holds only statistics">
          <p>To see this tensor's values, dump whole tensors.</p>
        </Empty>
      </Card>
    );
  }
  const pick = (position: number[]) => address.set({ cell: position.join() || null });
  const reveal = Boolean(cell ?? address.text("extreme"));
  const against = (label: string, name: keyof typeof other, among: number[]) =>
    among.length > 1 && (
      <Stepper
        label={label}
        any="none"
        value={other[name]}
        among={among}
        set={(value) => address.set({ [name]: value, cell: null })}
      />
    );
  const tools = (
    <>
      {shape.length > 0 && (
        <Entry label="Slice" size={24} value={slice} set={(text) => address.set({ slice: text || null, cell: null })} />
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
  const differences = (count: number) => (
    <Loaded from={difference}>
      {(found) => (
        <>
          {found.count < count && (
            <p class="muted">
              Changed in the slice {found.slice}: {whole(found.changed_count)} of {whole(found.count)}
            </p>
          )}
          {found.values ? (
            <Elements
              {...found}
              values={found.values}
              position={cell ?? found.largest[0]?.position}
              pick={pick}
              reveal={reveal}
            />
          ) : (
            <Empty title="Too many elements to draw">Give a smaller slice.</Empty>
          )}
        </>
      )}
    </Loaded>
  );
  return (
    <Card title={compares ? "Difference" : "Values"} tools={tools}>
      {sought.error ? (
        <Failed error={sought.error} retry={sought.retry} />
      ) : compares ? (
        <Loaded from={changes}>
          {(found) => (
            <>
              <Changes found={found} address={address} />
              {differences(found.count)}
            </>
          )}
        </Loaded>
      ) : (
        <Loaded from={values}>
          {(found) => <Elements {...found} position={cell ?? sought.data} pick={pick} reveal={reveal} />}
        </Loaded>
      )}
    </Card>
  );
}
