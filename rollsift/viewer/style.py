"""The viewer's style sheet: the report's, and its own rules."""

from rollsift.report import style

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
.text{display:block;max-height:36em;margin-bottom:6px}
.asked .text{display:flex;max-height:14em} /* and so opens at its end, where the question is */
.rollouts{display:grid;gap:12px;margin-top:12px;align-items:start;
grid-template-columns:repeat(auto-fill,minmax(min(100%,var(--least,420px)),1fr))}
.rollouts:has(img,video){--least:250px}
.kept{border-top:3px solid var(--easy)}
:target{outline:2px solid var(--hard)}
video{display:block;max-width:100%}
img,video{min-width:60%;margin-bottom:6px}
td:has(a){min-width:9em}
.steps td:has(a){min-width:3em}
main>.card,.warning+*{margin-top:12px}
.plot+nav{margin-top:8px}
h2{margin-top:8px}
"""
)
