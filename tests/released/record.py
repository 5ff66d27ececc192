"""Write values.json and pickles.zip from the gluon_init that Python finds.

The files in this folder come from version 0.2.0 (commit e330dee), on MXNet 1.9.1:

    git worktree add ../released e330dee
    PYTHONPATH=../released:.:tests python tests/released/record.py

Never record from newer code to make a test pass: users' seeds and files would still be broken.
"""

import json
import pickle
import zipfile

import released_cases as cases


def rounded(fingerprints):
    return [[float(f"{number:.6g}") for number in pair] for pair in fingerprints.values()]


def main():
    values = {name: rounded(cases.fingerprints(case)) for name, case in cases.DRAWS.items()}
    with zipfile.ZipFile(cases.PICKLES, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("LayerInfo", pickle.dumps(cases.LAYER, protocol=4))
        for name, init in cases.stored_initializers():
            archive.writestr(name, pickle.dumps(init, protocol=4))
            values[f"dumps: {name}"] = init.dumps()
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in values.items())
    cases.VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
