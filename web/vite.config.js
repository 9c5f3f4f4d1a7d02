// Vite stays at version 6, the last that runs on the Node.js 18 of Debian 12 and Ubuntu 24.04.
import { readFileSync } from "node:fs";
import { defineConfig } from "vite";

const LICENCES = ["elkjs/LICENSE.md", "preact/LICENSE", "uplot/LICENSE"];

const licences = {
  name: "licences",
  generateBundle() {
    const texts = LICENCES.map((path) => `${path}\n\n${readFileSync(`node_modules/${path}`, "utf8")}`);
    this.emitFile({ type: "asset", fileName: "licenses.txt", source: texts.join("\n\n") });
  },
};

export default defineConfig({
  // Relative addresses let the same files work below any path prefix.
  base: "./",
  plugins: [licences],
  build: { outDir: "../pipeline/dumpline/server/static", emptyOutDir: true, reportCompressedSize: false },
  server: { proxy: { "/api": "http://127.0.0.1:8470" } },
});
