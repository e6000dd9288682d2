import { render } from "preact";
import "uplot/dist/uPlot.min.css";
import { adoptToken, ask } from "./api";

adoptToken();
ask<{ jobs: { job: string }[] }>({ path: "jobs", params: {} }).then(({ jobs }) =>
  render(<ul>{jobs.map(({ job }) => <li key={job}>{job}</li>)}</ul>, document.body),
);
