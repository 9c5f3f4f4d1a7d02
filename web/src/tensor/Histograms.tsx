import { useMemo } from "preact/hooks";
import type { Tensor } from "../api/types";
import { colour, ramp, rampPaint } from "../charts/colours";
import { Grid } from "../charts/Grid";
import type { Cells } from "../charts/paintGrid";
import { figure } from "../text/numbers";
import { Card } from "../ui/Card";
import { Legend } from "../ui/Legend";
import { Empty } from "../ui/States";
import { type Band, bandsOf } from "./bands";

interface Props {
  series: Tensor[];
  step?: number;
  pick: (step?: number) => void;
}

export function Histograms({ series, step, pick }: Props) {
  const bands = useMemo(() => bandsOf(series), [series]);
  const cells = useMemo(() => cellsOf(series, bands), [series, bands]);
  const column = series.findIndex((row) => row.step === step);
  return (
    <Card title="Histogram over time">
      {bands.length ? (
        <>
          <Grid
            label="Histogram over steps"
            cells={cells}
            largest={[120, 110]}
            maxHeight={216}
            hint="Each column is a step. Each row is a range of values."
            describe={({ row, column }) =>
              `Step ${series[column]?.step}, ${bands[row]?.range}: ${figure(100 * (bands[row]?.shares[column] ?? 0), 3)}%`
            }
            pick={({ column }) => pick(series[column]?.step)}
            start={{ row: 0, column: Math.max(0, column) }}
            outlined={
              column < 0
                ? undefined
                : [
                    { row: 0, column },
                    { row: bands.length - 1, column },
                  ]
            }
          />
          <Legend
            keys={[
              { label: "Share of the values", paint: rampPaint("finite", "high", "deep"), shape: "ramp" },
              bands.some((each) => each.nonFinite) && { label: "NaN or Inf", paint: "var(--fault-mark)" },
            ]}
          />
        </>
      ) : (
        <Empty title="No histogram">
          <p>It needs a dump of whole tensors, with at least one element.</p>
        </Empty>
      )}
    </Card>
  );
}

function cellsOf(series: Tensor[], bands: Band[]): Cells {
  const most = Math.max(...bands.map((band) => Math.max(...band.shares)));
  return {
    rows: bands.length,
    columns: series.length,
    rowLabel: (row) => bands[row]?.label ?? "",
    columnLabel: (column) => String(series[column]?.step),
    looks: () => {
      const [shade, none, faultShade] = [
        ramp("finite", "high", "deep"),
        colour("sunken"),
        ramp("fault-low", "fault-mark"),
      ];
      return ({ row, column }) => {
        const share = bands[row]?.shares[column];
        if (!share) return { fill: none };
        return bands[row]?.nonFinite ? { fill: faultShade(share), salient: true } : { fill: shade(share / most) };
      };
    },
  };
}
