import { useMemo } from "preact/hooks";
import { useAnswer } from "../api/answers";
import { CurvePlots, CurveTools, stepsOf } from "../curves/CurvePlots";
import type { Address } from "../shell/address";
import { Card } from "../ui/Card";
import { Legend } from "../ui/Legend";
import { Loaded } from "../ui/States";

export const MAX_OVERLAID = 8;

/** A run's name has no slash, so one joins them in the address. */
export const overlaidOf = (address: Address): string[] =>
  (address.text("overlay") ?? "").split("/").filter(Boolean).slice(0, MAX_OVERLAID);

export function Overlay({ runs, address }: { runs: string[]; address: Address }) {
  const answer = useAnswer("curves", { run: runs, ...stepsOf(address), points: 600 });
  const names = runs.join("/");
  const traces = useMemo(
    () =>
      names.split("/").map((label, at) => ({
        label,
        colour: `series-${at}`,
        rows: answer.data?.items.filter(({ run }) => run === label) ?? [],
      })),
    [names, answer.data],
  );
  const tools = (
    <>
      <CurveTools address={address} />
      <a class="button" href={address.with({ overlay: null, first_step: null, last_step: null })}>
        Clear
      </a>
    </>
  );
  return (
    <Card title="Curves" tools={tools}>
      <Loaded from={answer}>{() => <CurvePlots traces={traces} address={address} />}</Loaded>
      <Legend keys={traces.map(({ label, colour }) => ({ label, paint: `var(--${colour})`, shape: "line" }))} />
    </Card>
  );
}
