"""The page's style sheet. It is a module so that it goes wherever the code does."""

STYLE = """
:root{color-scheme:light dark;--page:#f5f6f8;--card:#fff;--ink:#1b2230;--dim:#5b6576;
--line:#e1e5ec;--well:#f5f6f9;--main:#3563d6;--soft:#a9bdee;--hard:#e0803a;--easy:#1f9d86;
--cut:#c3c9d4;--warn:#fff5e0;--mono:ui-monospace,Menlo,Consolas,"Liberation Mono",monospace}
@media (prefers-color-scheme:dark){:root{--page:#12151b;--card:#1b2029;--ink:#e4e8ef;
--dim:#9aa4b5;--line:#2e3542;--well:#151920;--main:#6f95f2;--soft:#3b4f80;--cut:#4a5261;
--warn:#382d17}}
*{box-sizing:border-box}
body{margin:0;background:var(--page);color:var(--ink);overflow-wrap:anywhere;
font:15px/1.45 system-ui,-apple-system,"Segoe UI","Liberation Sans",sans-serif}
main{max-width:1120px;margin:auto;padding:20px clamp(10px,3vw,28px) 48px}
header,nav,.legend,h4{display:flex;flex-wrap:wrap;align-items:baseline;gap:4px 16px}
header{justify-content:space-between;margin-bottom:16px}
h1{font-size:24px;margin:0}
h1 span{font-weight:400;color:var(--dim)}
h2{font-size:19px;margin:28px 0 10px}
h3{font-size:15px;margin:0 0 4px}
h4{font-size:13px;margin:10px 0 5px;gap:4px 6px}
nav a{color:var(--main);text-decoration:none;font-size:14px}
a[href]{color:var(--main)}
.served:has([data-view]){display:none}
code{font:13px var(--mono)}
small,em,.note,.legend,.where,.tile span{color:var(--dim);font-size:13px}
.note,.legend{margin:4px 0 8px}
.note b{color:var(--ink)}
.note:last-child{margin-bottom:0}
.where{margin:4px 0}
.tiles{display:grid;gap:12px;grid-template-columns:repeat(auto-fit,minmax(150px,1fr))}
.tile,.card{background:var(--card);border:1px solid var(--line);border-radius:10px;min-width:0;
padding:14px clamp(12px,2vw,18px)}
.tile>*{display:block}
.tile b{font-size:clamp(20px,5vw,26px);line-height:1.3}
.cards{display:flex;flex-wrap:wrap;gap:12px}
.cards>*{flex:1 1 400px}
.cards>.wide{flex-basis:100%}
.warning{background:var(--warn);border-left:4px solid var(--hard);border-radius:6px;
margin:12px 0 0;padding:9px 14px;font-size:14px;overflow:hidden}
.n{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}
.step{display:grid;grid-template-columns:minmax(0,1fr) minmax(0,1fr) 6.5em 3.6em;gap:3px 12px;
align-items:center;padding:6px 0 6px 16px;position:relative}
.step span.n{color:var(--dim);font-size:13px}
summary{cursor:pointer}
details{margin-top:8px;font-size:14px}
details:has(>.step){margin:0;font-size:inherit}
summary.step::-webkit-details-marker{display:none}
summary.step:before{content:"";position:absolute;left:2px;top:13px;border:5px solid transparent;
border-left:6px solid var(--dim)}
[open]>summary.step:before{transform:translate(-3px,3px) rotate(90deg)}
.examples{list-style:none;margin:0 0 6px 16px;padding:2px 10px;font-size:13px;overflow:hidden;
border-left:2px solid var(--line)}
.examples .where{margin-right:10px}
.strip{display:flex;height:14px;border-radius:3px;overflow:hidden;background:var(--well)}
.strip i{min-width:2px}
td .strip{height:9px;margin-top:3px}
.legend i{display:inline-block;width:10px;height:10px;border-radius:2px;margin-right:5px}
.main{fill:var(--main);background:var(--main)}
.soft{fill:var(--soft);background:var(--soft)}
.hard{fill:var(--hard);background:var(--hard)}
.easy{fill:var(--easy);background:var(--easy)}
.cut{fill:var(--cut)}
.plot{padding:0 12px 0 40px}
svg{display:block;width:100%;overflow:visible}
svg text{font-size:11px;fill:var(--dim);text-anchor:middle}
svg .y{text-anchor:end;dominant-baseline:middle}
svg .v{fill:var(--ink)}
svg .limit{fill:var(--ink);font-weight:700;text-anchor:start}
svg .end{text-anchor:end}
rect{stroke:var(--card);stroke-width:.5}
rect:hover{opacity:.7}
.area{fill:var(--main);opacity:0}
.area:hover{opacity:.15}
.trend{stroke:var(--main);stroke-width:2;stroke-linecap:round}
.range{stroke:var(--soft);stroke-width:2;stroke-linecap:round}
.rule{stroke:var(--line)}
.axis{stroke:var(--dim)}
.bound{stroke:var(--hard);stroke-width:2}
.scroll{overflow-x:auto;margin-top:6px}
table{width:100%;border-collapse:collapse;font-size:13px}
th{color:var(--dim);font-weight:400;text-align:left;white-space:nowrap}
th,td{padding:5px 0 5px clamp(6px,1.5vw,18px)}
th:first-child,td:first-child{padding-left:0}
td{border-top:1px solid var(--line)}
td:has(.strip){width:60%;min-width:90px}
/* Reversed, a long text opens at its end, where the question or the answer is. */
.text{display:flex;flex-direction:column-reverse;
font:12.5px/1.45 var(--mono);white-space:pre-wrap;background:var(--well);border-radius:6px;
padding:8px 10px;max-height:21em;overflow:hidden auto}
.prompt{max-height:11.5em}
.note+.sample,.sample+.sample{border-top:1px solid var(--line);margin-top:10px}
.card>.text{margin-bottom:8px}
.sides{display:flex;flex-wrap:wrap;gap:0 12px}
.side{flex:1 1 300px;min-width:0}
.top .text{border-left:3px solid var(--easy)}
.bottom .text{border-left:3px solid var(--hard)}
.gallery{display:flex;flex-wrap:wrap;gap:10px 8px;margin-top:8px}
figure{margin:0;max-width:100%}
figcaption{font-size:12px;color:var(--dim);width:0;min-width:100%}
.is-kept img{outline:3px solid var(--easy)}
.is-kept small{color:var(--easy);font-weight:700;margin-right:6px}
figcaption b{color:var(--ink);margin-right:6px}
figcaption span{display:inline-block;margin-right:6px}
img{display:block;background:#fff;max-width:100%;border-radius:4px;outline:1px solid var(--dim)}
.unseen{display:grid;place-items:center;width:120px;height:90px;border-radius:4px;font-size:12px;
color:var(--dim);background:var(--well)}
.fact{font-weight:400;color:var(--dim);border:1px solid var(--line);border-radius:5px;padding:0 6px}
.fact b{color:var(--ink)}
@media (max-width:760px){.step{grid-template-columns:minmax(0,1fr) auto 3.2em;align-items:baseline}
.step .strip{grid-area:2/1/3/4;height:9px}
table:has(.strip) tr>:nth-child(4):not(:last-child){display:none}
.step small,.examples .where{display:block}}
"""
