"""The viewer's style sheet: the report's, and its own rules."""

from rollsift.report import style

_CARDS = """
:root{--right:#12775f;--wrong:#c03434;--violet:#7a3fc0;--amber:#9a5300}
@media (prefers-color-scheme:dark){:root{--right:#4cc9a8;--wrong:#f48a84;--violet:#c3a0f5;
--amber:#e9b062}}
.right{--tone:var(--right)}
.wrong{--tone:var(--wrong)}
article.card{border-top:4px solid var(--tone,var(--cut));padding-top:10px}
.card>header{justify-content:start;align-items:center;gap:2px 10px;margin:0 0 6px}
.card>header h3{margin:0}
.card>header code,article.card>header :is(.verdict,.answer)~h3{font-size:12px;font-weight:400;
color:var(--dim)}
.card>header code{flex:1;white-space:nowrap;overflow:hidden;text-overflow:ellipsis}
.verdict{color:var(--tone);white-space:nowrap}
.answer{font-weight:600;min-width:0;max-width:100%;overflow:auto hidden;padding:2px 8px;
border-radius:5px;background:color-mix(in srgb,var(--tone,var(--dim)) 12%,transparent)}
.cut-off{font-size:12px;padding:0 6px;border-radius:5px;background:var(--warn)}
.switch{display:flex;align-items:center;gap:4px;margin-left:auto;padding:3px 0;cursor:pointer}
.switch input{width:auto;margin:0}
.raw,.card:has(>header :checked) .rendered{display:none}
.card:has(>header :checked) .raw{display:block}
.fate{margin:0;font-size:13px;color:var(--dim)}
.fate b{background:var(--line);border-radius:4px;padding:0 5px}
.kept .fate b{color:var(--card);background:var(--main)}
article h4{margin:6px 0 10px}
article .asked{border-left:3px solid var(--soft);padding-left:10px;margin-bottom:10px}
.rest{font-size:13px;color:var(--dim)}
.rest td{color:var(--ink);vertical-align:top;white-space:pre-wrap}
.rest td:first-child{min-width:8em}
.answers{gap:6px;margin-top:10px}
.answers a{color:var(--tone,var(--ink));padding:2px 10px;border-radius:14px;max-width:100%;
overflow:hidden;background:color-mix(in srgb,var(--tone,var(--dim)) 12%,transparent)}
"""
_TRANSCRIPTS = """
/* Reversed, it opens at its end. The covers scroll with the text, and hide a shadow at each end. */
.window{display:flex;flex-direction:column-reverse;max-height:min(30em,70vh);overflow:auto;
font-size:15px;background:linear-gradient(var(--card) 50%,transparent) top/100% 28px local,
linear-gradient(transparent,var(--card) 50%) bottom/100% 28px local,
linear-gradient(var(--cut),transparent) top/100% 12px,
linear-gradient(transparent,var(--cut)) bottom/100% 12px;background-repeat:no-repeat}
.asked .window{max-height:min(20em,50vh)}
.prose{line-height:1.55;max-width:52em}
.prose :is(p,ul,ol,blockquote,table,.fence){margin:.5em 0}
.prose>:first-child{margin-top:0}
.prose :is(ul,ol){padding-inline-start:2.1em}
.prose h5{font-size:1em;margin:.9em 0 .3em}
.prose em{font-size:inherit;color:inherit}
.prose blockquote{border-inline-start:3px solid var(--line);padding-inline-start:10px}
.prose hr{border:0;border-top:1px solid var(--line)}
.prose table{width:auto;overflow-wrap:normal}
.prose code,.latex{font:13px var(--mono);background:var(--well);border-radius:4px;padding:1px 4px}
.latex{white-space:pre-wrap}
math{font-family:"Latin Modern Math","STIX Two Math","Cambria Math","DejaVu Math TeX Gyre",math}
menclose[notation~=box]{border:1px solid;padding:.2em .3em}
menclose[notation*=strike]{background:linear-gradient(to top left,transparent 47%,currentcolor,
transparent 53%)}
mtd{padding:.2em .4em}
.displayed{display:block;overflow:auto hidden;padding:.4em 1px}
.displayed math{width:max-content;margin:auto}
.long{display:inline-flex;max-width:100%;overflow:auto hidden;padding:3px 1px}
.displayed+br,br:has(+.displayed){display:none}
pre{margin:2px 0 6px;padding:8px 10px;background:var(--well);border-radius:6px;white-space:pre-wrap}
pre code,.prose pre code{display:block;font:12.5px/1.45 var(--mono);padding:0}
pre .keyword{color:var(--violet)}
pre .string{color:var(--right)}
pre .number{color:var(--amber)}
pre .name{color:var(--main)}
pre .comment{color:var(--dim)}
.thought{margin:0 0 8px;color:var(--dim)}
details.thought>.prose{max-height:min(30em,70vh);overflow:auto}
.thought>summary{font-size:13px}
.thought>.prose{border-inline-start:2px dotted var(--cut);padding-inline-start:10px;font-size:14px}
.turn{--role:var(--dim);border-left:3px solid var(--role);padding-left:10px;margin:6px 0}
.turn.user{--role:var(--violet)}
.turn.assistant{--role:var(--main)}
.turn.tool,.result{--role:var(--amber)}
.turn>summary{display:flex;gap:6px;font-size:13px;white-space:nowrap;padding:2px 0}
.turn>summary:before{content:"▸";color:var(--dim)}
.turn[open]>summary:before{content:"▾"}
.turn>summary i{font-style:normal;color:var(--dim)}
.turn>summary b{color:var(--role)}
.gist{color:var(--dim);overflow:hidden;text-overflow:ellipsis}
.turn[open]>summary .gist{display:none}
.call,.result,.refusal{margin:2px 0 6px;font-size:13px;color:var(--dim)}
.call>pre,.result>.text,.refusal>.text{color:var(--ink);max-height:30em;overflow:auto}
.result{margin-left:14px}
.result>summary b,.refusal>summary b{color:var(--amber)}
.result>.text,.refusal>.text{background:color-mix(in srgb,var(--warn) 60%,transparent)}
"""
_SIDE_BY_SIDE = """
.lists{gap:6px;margin:12px 0}
.lists a{padding:4px 12px;border:1px solid var(--cut);border-radius:16px;background:var(--card)}
.lists .chosen{color:var(--page);background:var(--main);border-color:var(--main)}
.metrics td:not(.n){white-space:nowrap}
.pair{display:grid;grid-template-columns:repeat(2,minmax(0,1fr));gap:12px;margin-top:12px}
.pair.changed{background:var(--warn);outline:5px solid var(--warn);border-radius:6px;margin:18px 0}
.letter{display:none;margin:0;font-weight:700;color:var(--dim)}
@media (max-width:700px){.pair:not(.heads){grid-template-columns:minmax(0,1fr);gap:4px}
.letter{display:block}}
.cells{display:grid;grid-auto-flow:column;grid-auto-columns:minmax(130px,1fr);gap:6px 18px;
overflow-x:auto}
.cell p small{display:inline-block}
.cell p{margin:2px 0 4px;font-size:14px}
.samples{display:grid;grid-template-columns:repeat(auto-fit,minmax(max(60px,min(45%,110px)),1fr));
gap:4px}
.samples :is(img,video){aspect-ratio:auto 1;width:100%;max-width:360px;margin:1px 0 0;
outline-color:var(--line)}
"""
STYLE = (
    style.STYLE
    + """
a{color:var(--main)}
h1 a{color:inherit;text-decoration:none}
:focus-visible{outline:2px solid var(--main);outline-offset:2px}
form{display:flex;flex-wrap:wrap;gap:8px 14px;align-items:end;margin-bottom:12px}
label,legend{display:block;font-size:12px;color:var(--dim);padding:0;max-width:100%}
fieldset{border:0;margin:0;padding:0;min-width:0}
input,select,button{font:inherit;font-size:14px;padding:5px 8px;color:var(--ink);max-width:100%;
background:var(--card);border:1px solid var(--cut);border-radius:6px}
label>*{display:block;width:100%}
input[type=number]{width:5.5em}
.search{flex:1 1 100%}
button{background:var(--main);color:var(--page);border:0;padding:6px 16px;cursor:pointer}
.text{display:block;max-height:none;overflow:visible;unicode-bidi:plaintext}
td,.gist{unicode-bidi:plaintext}
.rollouts{display:grid;gap:12px;margin-top:12px;align-items:start;
grid-template-columns:repeat(auto-fill,minmax(min(100%,var(--least,420px)),1fr))}
.rollouts>*{min-width:0}
.rollouts:has(img,video){--least:250px}
:target{outline:2px solid var(--main)}
video{display:block;max-width:100%}
img,video{min-width:60%;margin-bottom:6px}
td:has(a){min-width:9em}
td a:not(:hover){text-decoration:none}
.steps td:has(a){min-width:3em}
/* On a phone a listed prompt has most of the width, and the table scrolls to the rest. */
@media (max-width:600px){td:first-child:has(a[href*="group?"]){min-width:62vw}}
main>.card,.warning+*{margin-top:12px}
.plot+nav{margin-top:8px}
h2{margin-top:8px}
"""
    + _SIDE_BY_SIDE
    + _CARDS
    + _TRANSCRIPTS
)
