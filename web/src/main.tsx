import { render } from "preact";
import "uplot/dist/uPlot.min.css";
import { adoptToken } from "./api";
import { App } from "./app";
import "./style/base.css";
import "./style/parts.css";
import "./style/views.css";
import { startTheme } from "./theme";

adoptToken();
startTheme();
render(<App />, document.body);
