#pragma once

namespace symm::ctl::report {

// The page's <head>, but for its title.
inline constexpr const char* kPageHead = R"(
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1b1f24; --faint: #59636e; --rule: #dde1e6;
  --shade: #f4f6f8; --symm: #0b62c4; --nccl: #c85a00; --ok: #17753a; --warning: #8f6200;
  --failed: #c4232b; }
@media (prefers-color-scheme: dark) {
  :root { --page: #14171b; --ink: #e6e9ed; --faint: #9aa4af; --rule: #343b44; --shade: #1e232a;
    --symm: #5aa9ff; --nccl: #ffa04d; --ok: #56c877; --warning: #e0b341; --failed: #ff7b7b; }
}
body { max-width: 62rem; margin: 0 auto; padding: 1rem 1rem 3rem; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; overflow-wrap: break-word; }
h1 { margin-bottom: 0; font-size: 1.6rem; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid var(--rule); font-size: 1.25rem; }
h3 { margin: 1.8rem 0 .4rem; font-size: 1.05rem; }
code { display: inline-block; max-width: 100%; padding: 0 .2em; border-radius: 3px;
  background: var(--shade); font-size: .92em; }
summary { margin-top: .5rem; cursor: pointer; color: var(--faint); }
.note { color: var(--faint); }
.ok { --state: var(--ok); }
.skipped { --state: var(--faint); }
.warning { --state: var(--warning); }
.failed { --state: var(--failed); }
.verdict, .advice { padding: .5rem .9rem; border-left: 4px solid var(--state); }
.verdict { background: var(--shade); font-size: 1.1rem; font-weight: 600; }
.advice span { display: block; }
.state { color: var(--state); font-weight: 600; }
.rows > div { display: grid; grid-template-columns: 13.5rem minmax(0, 1fr); gap: 0 1rem;
  padding: .3rem 0; border-bottom: 1px solid var(--rule); }
.rows.checks > div { grid-template-columns: 4.5rem 13.5rem minmax(0, 1fr); }
.rows p { margin: 0; }
.scroll { overflow-x: auto; margin: .6rem 0; }
table { border-collapse: collapse; font-size: .92em; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid var(--rule); text-align: right; }
td { white-space: nowrap; }
th { vertical-align: bottom; }
th:first-child, td:first-child, .words th, .words td { text-align: left; }
.plots { display: grid; grid-template-columns: 1fr 1fr; gap: .8rem 1rem; break-inside: avoid; }
.plot { width: 100%; max-width: 32rem; overflow: visible; font-size: 12px; }
.plot > text { fill: var(--ink); font-weight: 600; }
.grid line { stroke: var(--rule); }
.grid text { fill: var(--faint); }
.symm { color: var(--symm); }
.nccl { color: var(--nccl); }
.series polyline { fill: none; stroke: currentColor; stroke-width: 1.8; }
.series circle { fill: currentColor; stroke: currentColor; stroke-width: 1.4; }
.windows polyline { stroke-dasharray: 5 3; }
.windows circle { fill: var(--page); }
.legend { display: flex; flex-wrap: wrap; gap: .1rem 1.4rem; margin: .4rem 0; }
.legend svg { margin-right: .4rem; }
@media (max-width: 44rem) {
  .plots, .rows > div { grid-template-columns: minmax(0, 1fr); }
  .rows.checks > div { grid-template-columns: 4.5rem minmax(0, 1fr); }
  .rows.checks > div > :last-child { grid-column: 1 / -1; }
  .plot { font-size: 13px; }
}
</style>
)";

}  // namespace symm::ctl::report
