import { render } from "preact";
import { App } from "./shell/App";
import "./styles/theme.css";
import "./styles/base.css";

const root = document.getElementById("app");
if (root) render(<App />, root);
