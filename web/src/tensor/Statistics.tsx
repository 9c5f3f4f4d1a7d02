import { useAnswer } from "../api/answers";
import type { Tensor } from "../api/types";
import type { View } from "../shell/address";
import { element, figure, whole } from "../text/numbers";
import { nonFiniteOf, STATISTICS, type Statistic, typeOf } from "../text/tensors";
import { Facts } from "../ui/Facts";
import { Hits } from "../ui/Hits";
import { questionOf } from "./question";

/** One row as tiles. Statistics are stored as float64, so the bounds of larger integers are read from the values. */
export function Statistics({ view, row }: { view: View; row: Tensor }) {
  const integers = /^u?int/.test(row.dtype);
  const rounded = integers && ![row.min ?? 0, row.max ?? 0].every(Number.isSafeInteger);
  const asked = rounded ? questionOf(view, row) : null;
  const extremes = useAnswer("runs/{run}/values/extremes", asked, String(row.fingerprint));
  const shown = (name: Statistic) => {
    const stored = row[name];
    if (!integers || stored === null || (name !== "min" && name !== "max")) return figure(stored);
    return element((extremes.stale ? undefined : extremes.data?.[name]?.value) ?? stored);
  };
  return (
    <Facts
      tiles
      facts={[
        ["Type", typeOf(row)],
        ["Role", row.role],
        ...(Object.keys(STATISTICS) as Statistic[]).map((name) => [STATISTICS[name], shown(name)] as const),
        ["Zeros", whole(row.zero_count)],
        ["Non-finite", nonFiniteOf(row) && <span class="bad">{nonFiniteOf(row)}</span>],
        ["Watchpoints", row.hits.length > 0 && <Hits view={view} tensor={row} />],
      ]}
    />
  );
}
