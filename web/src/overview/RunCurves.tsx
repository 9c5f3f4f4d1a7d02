import { useMemo } from "preact/hooks";
import { useAnswer } from "../api/answers";
import type { Finding, Verdict } from "../api/types";
import type { Marker } from "../charts/Plot";
import { CurvePlots, CurveTools, stepsOf, type Trace } from "../curves/CurvePlots";
import type { PageProps } from "../shell/page";
import { Card } from "../ui/Card";
import { Legend } from "../ui/Legend";
import { Loaded } from "../ui/States";
import { evidenceOf, titleOf } from "./evidence";

const POINTS = 1_200;
const AROUND = 40;
const COLOURS = { fault: "fault", warning: "warning", note: "muted" };

/** The curves of the view, and those of the attempt that holds the chosen finding, if it was abandoned. */
export function RunCurves({ view, verdict, address, chosen }: PageProps & { chosen?: Finding }) {
  const asked = { ...stepsOf(address), points: POINTS, limit: POINTS };
  const { abandoned, attempt } = chosen ? evidenceOf(chosen) : { abandoned: false, attempt: 0 };
  const own = useAnswer("runs/{run}/curves/rollup", { ...view, ...asked });
  const left = useAnswer("runs/{run}/curves/rollup", abandoned ? { run: view.run, attempt, ...asked } : null);
  const traces = useMemo(() => {
    const history: Trace = { label: "History", colour: "accent", rows: own.data?.items ?? [] };
    const other = left.data && { label: `Attempt ${attempt}`, colour: "muted", dashed: true, rows: left.data.items };
    return other ? [history, other] : [history];
  }, [own.data, left.data, attempt]);
  const markers = useMemo(() => markersOf(verdict, chosen), [verdict, chosen]);
  const pick = (step: number) =>
    location.assign(address.with({ first_step: Math.max(0, step - AROUND), last_step: step + AROUND }));
  const isBanded = traces.length === 1 && traces[0]?.rows.some((row) => row.loss_low !== row.loss_high);
  return (
    <Card title="Curves" tools={<CurveTools address={address} />}>
      <Loaded from={own}>{() => <CurvePlots {...{ traces, markers, address, pick }} />}</Loaded>
      <Legend
        keys={[
          ...markers.slice(0, 6).map(({ x, label, colour }) => ({
            label: `${label} at step ${x}`,
            paint: `var(--${colour})`,
            shape: "tick" as const,
          })),
          traces.length > 1 && { label: `Attempt ${attempt}, abandoned`, paint: "var(--muted)", shape: "line" },
          Boolean(isBanded) && { label: "Lowest to highest loss of all ranks", paint: "var(--band)" },
        ]}
      />
    </Card>
  );
}

function markersOf({ findings, attempts }: Verdict, chosen?: Finding): Marker[] {
  const others = findings.filter((each) => each !== chosen && each.severity !== "note" && !evidenceOf(each).abandoned);
  const found = [...(chosen ? [chosen] : []), ...others].flatMap((finding) =>
    [finding.step, ...(evidenceOf(finding).again_at ?? [])].map((x) => ({
      x,
      label: titleOf(finding),
      colour: COLOURS[finding.severity],
    })),
  );
  const restarts = attempts
    .slice(1)
    .flatMap(({ first_step: x }) => (x === null ? [] : { x, label: "Restart", colour: "ink" }));
  return [...new Map([...found, ...restarts].map((marker) => [`${marker.x} ${marker.label}`, marker])).values()];
}
