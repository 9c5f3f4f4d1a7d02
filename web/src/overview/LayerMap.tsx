import { useMemo, useRef } from "preact/hooks";
import { useAnswer } from "../api/answers";
import type { Finding, LayerGrid } from "../api/types";
import { colour, ramp, rampPaint } from "../charts/colours";
import { Grid } from "../charts/Grid";
import type { Cell, Cells } from "../charts/paintGrid";
import { stepsOf } from "../curves/CurvePlots";
import { tensorLink } from "../shell/address";
import type { PageProps } from "../shell/page";
import { counted, figure, span } from "../text/numbers";
import { capital } from "../text/words";
import { Card } from "../ui/Card";
import { Choice, Stepper } from "../ui/controls";
import { Legend } from "../ui/Legend";
import { Empty, Loaded } from "../ui/States";
import { evidenceOf, hasNode } from "./evidence";

const [BEFORE, AFTER, SHORT_RUN] = [24, 56, 160];
const MAX_LABEL = 44;
/** The factor that has the deepest colour. */
const FULL = { activations: 4, gradients: 30, weights: 1.5 };

/** The layers of a Sequential have only numbers. */
const named = (layer = "") => (/^\d/.test(layer) ? `layer ${layer}` : layer);

/** In a long run it opens on the steps around the finding. `view` is the one that holds those. */
export function LayerMap(props: PageProps & { chosen?: Finding }) {
  const { view, verdict, address, chosen } = props;
  const zoomed = stepsOf(address);
  const isAround = chosen && hasNode(chosen) && verdict.steps.length > SHORT_RUN && zoomed.last_step === undefined;
  const steps = isAround ? { first_step: Math.max(0, chosen.step - BEFORE), last_step: chosen.step + AFTER } : zoomed;
  const rank = address.whole("rank") ?? chosen?.rank ?? verdict.ranks[0];
  const answer = useAnswer("runs/{run}/layers", { ...view, rank, ...steps });
  const shown = useRef<string | undefined>(undefined);
  const grids = answer.data?.grids ?? [];
  const grid =
    grids.find(({ measure }) => measure === address.text("measure")) ?? mostTelling(grids, chosen, shown.current);
  shown.current = grid?.measure;
  const tools = (
    <>
      {verdict.ranks.length > 1 && (
        <Stepper label="Rank" value={rank} among={verdict.ranks} set={(value) => address.set({ rank: value })} />
      )}
      {grid && (
        <Choice
          label="Norms of"
          value={grid.measure}
          among={grids.map(({ measure }) => [measure, capital(measure)])}
          set={(measure) => address.set({ measure })}
        />
      )}
    </>
  );
  return (
    <Card title="Layers and steps" tools={tools}>
      <Loaded from={answer}>
        {(map) =>
          grid ? (
            <Bins {...props} grid={grid} rank={map.rank} sampled={map.sampled} />
          ) : (
            <Empty title={`Rank ${map.rank} has no layer's norm in these steps`} />
          )
        }
      </Loaded>
    </Card>
  );
}

/** That which moved nearest to the finding's step, or else earliest. If none did, the one that was shown stays. */
function mostTelling(grids: LayerGrid[], finding?: Finding, shown?: string): LayerGrid | undefined {
  const weights = grids.find(({ measure }) => measure === "weights");
  if (weights?.first && finding?.kind === "spike" && evidenceOf(finding).weight) return weights;
  const distance = ({ first }: LayerGrid) => Math.abs((first?.step ?? 0) - (finding?.step ?? 0));
  const moved = grids.filter(({ first }) => first).sort((one, other) => distance(one) - distance(other));
  return moved[0] ?? grids.find(({ measure }) => measure === shown) ?? weights ?? grids[0];
}

function Bins({ view, address, grid, rank, sampled }: PageProps & { grid: LayerGrid; rank: number; sampled: boolean }) {
  const cells = useMemo(() => cellsOf(grid), [grid]);
  const indexOf = ({ row, column }: Cell) => row * grid.steps.length + column;
  const describe = (cell: Cell) => {
    const at = indexOf(cell);
    const [norm, factor] = [grid.norm[at], grid.factor[at]];
    const known = typeof norm === "number" && `a norm of ${figure(norm)}, ${figure(factor, 3)} times what it had been`;
    return `${named(grid.layers[cell.row])}, step ${grid.step[at]}: ${known || (norm ? "NaN or Inf" : "no data")}`;
  };
  const zoom = (first: Cell, last: Cell) => {
    const [from, to] = [grid.steps[first.column - 1]?.[1], grid.steps[last.column + 1]?.[0]];
    const [low, high] = [grid.steps[first.column]?.[0], grid.steps[last.column]?.[1]];
    location.assign(address.with({ first_step: from ?? low, last_step: to ?? high }));
  };
  const pick = (cell: Cell) => {
    const [node, step] = [grid.node[indexOf(cell)], grid.step[indexOf(cell)]];
    if (node) location.assign(tensorLink(view, { node, rank, step }));
    else if (sampled || grid.steps.some(([first, last]) => first !== last)) zoom(cell, cell);
  };
  const shown = span("step", grid.steps[0]?.[0] ?? 0, grid.steps.at(-1)?.[1] ?? 0);
  return (
    <>
      <p>
        {grid.first ? <First grid={grid} first={grid.first} /> : `No layer's ${grid.measure} moved suddenly.`}{" "}
        <span class="muted">
          {sampled ? `This is a sample of ${shown}. Zoom in to see each.` : `${capital(shown)}.`}
        </span>
      </p>
      <Grid
        label="Map of layers and steps"
        cells={cells}
        largest={[160, 22]}
        maxHeight={48 * 16}
        hint={`Drag to zoom in${grid.node.some(Boolean) ? ", or click a cell for its tensor" : ""}.`}
        start={firstCell(grid)}
        {...{ describe, pick, zoom }}
      />
      <Legend
        keys={[
          Boolean(grid.first) && { label: "Moved first", paint: "var(--ink)", shape: "mark" },
          {
            label: `Shrank or grew, by up to ${FULL[grid.measure]} times, against the steps before`,
            paint: rampPaint("negative", "zero", "positive"),
            shape: "ramp",
          },
          grid.norm.includes("Infinity") && { label: "NaN or Inf", paint: "var(--fault-mark)" },
        ]}
      />
    </>
  );
}

function First({ grid: { measure, layers }, first }: { grid: LayerGrid; first: NonNullable<LayerGrid["first"]> }) {
  const how = typeof first.factor === "number" ? `to ${figure(first.factor, 3)} times their norm` : "to NaN or Inf";
  if (typeof first.factor === "number" && first.others > 1 && first.others >= layers.length - 1) {
    return (
      <>
        The {measure} of {counted(first.others + 1, "layer")} moved at once, at step {first.step}: those of{" "}
        <strong>{named(first.layer)}</strong> went {how}.
      </>
    );
  }
  return (
    <>
      The {measure} of <strong>{named(first.layer)}</strong> moved first, at step {first.step}, {how}
      {first.others > 0 && `, with those of ${counted(first.others, "other layer")}`}.
    </>
  );
}

function firstCell({ first, steps }: LayerGrid): Cell | undefined {
  return first ? { row: first.row, column: steps.findIndex(([, last = 0]) => first.step <= last) } : undefined;
}

function cellsOf(grid: LayerGrid): Cells {
  const first = firstCell(grid);
  const looks: Cells["looks"] = () => {
    const [shade, broken] = [ramp("negative", "zero", "positive"), colour("fault-mark")];
    return ({ row, column }) => {
      const factor = grid.factor[row * grid.steps.length + column];
      const mark = row === first?.row && column === first.column;
      if (typeof factor !== "number") return { fill: factor ? broken : "transparent", mark };
      return { fill: shade(0.5 + Math.log(factor) / Math.log(FULL[grid.measure]) / 2), mark };
    };
  };
  return {
    rows: grid.layers.length,
    columns: grid.steps.length,
    rowLabel: (row) => {
      const name = named(grid.layers[row]);
      return name.length > MAX_LABEL ? `…${name.slice(-MAX_LABEL)}` : name;
    },
    columnLabel: (column) => String(grid.steps[column]?.[0]),
    looks,
  };
}
