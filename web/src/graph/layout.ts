/** Where a scope's boxes and arrows go. ELK works that out in a worker, so the page stays responsive. */
import ELK, { type ElkNode } from "elkjs/lib/elk-api.js";
import workerUrl from "elkjs/lib/elk-worker.min.js?url";
import { useEffect, useState } from "preact/hooks";
import type { Box, Scope } from "../api/types";
import { colour } from "../charts/colours";
import { split } from "../text/words";

const [MAX_NEIGHBOURS, MAX_ARROWS] = [30, 400];
const [NARROWEST, WIDEST, MARGINS, LINE] = [170, 300, 46, 17];
const OPTIONS = {
  "elk.algorithm": "layered",
  "elk.direction": "DOWN",
  "elk.edgeRouting": "POLYLINE",
  "elk.spacing.nodeNode": "24",
  "elk.layered.spacing.nodeNodeBetweenLayers": "30",
  "elk.layered.thoroughness": "3",
  "elk.padding": "[top=24,left=24,bottom=24,right=24]",
};

export interface Rectangle {
  x: number;
  y: number;
  width: number;
  height: number;
}

export interface Layout {
  key: string;
  width: number;
  height: number;
  boxes: Rectangle[];
  /** An SVG path for each arrow. */
  paths: string[];
}

/** What is drawn of a scope. The server lists the neighbours with the most edges first. */
export function drawingOf(scope: Scope) {
  const boxes = [...scope.boxes.items, ...scope.neighbours.slice(0, MAX_NEIGHBOURS)];
  const arrows = scope.arrows
    .filter(({ source, target }) => Math.max(source, target) < boxes.length)
    .sort((one, other) => Number(one.control) - Number(other.control))
    .slice(0, MAX_ARROWS);
  const key = JSON.stringify([boxes.map((box) => box.name), arrows.map(({ source, target }) => [source, target])]);
  return { boxes, arrows, key, omitted: scope.omitted_arrows + scope.arrows.length - arrows.length };
}

export type Drawing = ReturnType<typeof drawingOf>;

let engine: InstanceType<typeof ELK> | undefined;

/** Undefined until this drawing's is ready. Another step of the same scope keeps its layout. */
export function useLayout(drawing: Drawing): Layout | undefined {
  const [layout, setLayout] = useState<Layout | Error>();
  useEffect(() => {
    let wanted = true;
    const keep = (found: Layout | Error) => wanted && setLayout(found);
    laidOut(drawing).then(keep, (cause) => keep(new Error(String(cause))));
    return () => {
      wanted = false;
    };
  }, [drawing.key]);
  if (layout instanceof Error) throw layout;
  return layout?.key === drawing.key ? layout : undefined;
}

async function laidOut({ boxes, arrows, key }: Drawing): Promise<Layout> {
  engine ??= new ELK({ workerUrl });
  const pen = document.createElement("canvas").getContext("2d");
  if (pen) pen.font = `600 13px ${colour("sans")}`;
  const sizeOf = (box: Box) => {
    const text = pen?.measureText(split(box.name)[1]).width ?? 0;
    const lines = Math.min(4, Math.max(1, Math.ceil(text / (WIDEST - MARGINS))));
    return { width: Math.min(WIDEST, Math.max(NARROWEST, Math.ceil(text) + MARGINS)), height: 31 + LINE * lines };
  };
  const graph = await engine.layout({
    id: "scope",
    layoutOptions: OPTIONS,
    children: boxes.map((box, at) => ({ id: `${at}`, ...sizeOf(box) })),
    edges: arrows.map(({ source, target }, at) => ({ id: `e${at}`, sources: [`${source}`], targets: [`${target}`] })),
  });
  const { width = 0, height = 0, children = [], edges = [] } = graph as ElkNode;
  const paths = edges.map(({ sections: [section] = [] }) =>
    section ? rounded([section.startPoint, ...(section.bendPoints ?? []), section.endPoint]) : "",
  );
  return { key, width, height, boxes: children as Rectangle[], paths };
}

function rounded(points: { x: number; y: number }[]): string {
  const parts = points.map((point, at) => {
    const [before, after] = [points[at - 1], points[at + 1]];
    if (!before || !after) return `${before ? "L" : "M"}${point.x} ${point.y}`;
    const towards = ({ x, y }: typeof point) => {
      const share = Math.min(0.5, 12 / Math.hypot(x - point.x, y - point.y));
      return `${point.x + (x - point.x) * share} ${point.y + (y - point.y) * share}`;
    };
    return `L${towards(before)}Q${point.x} ${point.y} ${towards(after)}`;
  });
  return parts.join("");
}
