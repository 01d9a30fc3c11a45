"""Give each sentence of the embedded corpus a German translation, made by rule.

Run `python data/make_translations.py`.
"""

from pathlib import Path

WORDS = dict(
    pair.split(":")
    for pair in """
    zero:null one:eins two:zwei three:drei four:vier five:fünf six:sechs seven:sieben eight:acht
    nine:neun call:rufe dial:wähle spell:buchstabiere switch:schalte on:ein off:aus open:öffne
    close:schließe lock:verriegle please:bitte now:jetzt set:stelle start:starte cancel:lösche
    minutes:Minuten hours:Stunden play:spiele stop:stoppe repeat:wiederhole next:nächste
    last:letzte first:erste go:gehe move:fahre turn:drehe left:links right:rechts up:oben
    down:unten forward:vorne back:hinten steps:Schritte times:Mal kitchen:in_der_Küche
    bedroom:im_Schlafzimmer garage:in_der_Garage office:im_Büro hall:im_Flur garden:im_Garten
    light:das_Licht fan:den_Lüfter heater:die_Heizung radio:das_Radio door:die_Tür
    window:das_Fenster timer:den_Timer alarm:den_Wecker song:das_Lied message:die_Nachricht
    chapter:das_Kapitel
    """.split()  # noqa: SIM905
)


def translate(sentence: str) -> str:
    english = sentence.split()
    german = [WORDS.get(word, word).replace("_", " ") for word in english]
    match english:
        case ["turn" | "switch", "on" | "off", *_]:
            german = ["schalte", german[4], german[3], german[1]]
        case ["open" | "close" | "lock", *_]:
            german = [german[0], *german[4:], german[3], german[2]]
        case ["set" | "start" | "cancel", *_]:
            german = [german[0], german[2], "für", *german[4:]]
        case ["play" | "stop" | "repeat", *_]:
            article, noun = german[3].split()
            german = [german[0], *german[4:], article, german[2], noun]
        case ["go" | "move" | "turn", *_]:
            german = [german[0], *german[2:], "nach", german[1]]
        case ["call", *_]:
            german.append("an")
    return " ".join(german)


if __name__ == "__main__":
    for file in Path(__file__).parent.glob("embedded/*/text"):
        rows = (line.split(maxsplit=1) for line in file.read_text().splitlines())
        lines = (f"{key} {translate(text)}\n" for key, text in rows)
        file.with_name("translation").write_text("".join(lines), "utf-8")
