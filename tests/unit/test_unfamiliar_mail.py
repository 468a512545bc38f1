"""A high score holds mail only if it is like known spam, and encrypted mail is judged by what can be read."""

import base64
import random
import subprocess
from array import array

import pytest

from installation import GROWN_UP, fixture_mail, unseen
from pupils import learned, mail, on_fixtures, score
from spamicity.classifier.calibration import Calibration
from spamicity.classifier.costs import Action, Cost, Costs
from spamicity.classifier.familiarity import Familiarity
from spamicity.classifier.thresholds import Stages
from spamicity.filtering.scan import Scanner
from spamicity.mail.reading import read
from spamicity.settings.schema import Settings

CIPHERTEXT = base64.encodebytes(random.Random(0).randbytes(600)).decode()
ARMOR = f"-----BEGIN PGP MESSAGE-----\nVersion: GnuPG v2\n\n{CIPHERTEXT}=AbCd\n-----END PGP MESSAGE-----\n"
PGP_PARTS = (
    "--b\nContent-Type: application/pgp-encrypted\n\nVersion: 1\n"
    f"--b\nContent-Type: application/octet-stream; name=encrypted.asc\n\n{ARMOR}\n--b--\n"
)
BODIES = {
    "pgp": f"Content-Type: multipart/encrypted; boundary=b\n\n{PGP_PARTS}",
    "retyped": f"Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/plain\n\n\n{PGP_PARTS}",
    "inline": f"Content-Type: text/plain\n\n{ARMOR}",
    "smime": f"Content-Type: application/pkcs7-mime; name=smime.p7m\n"
    f"Content-Transfer-Encoding: base64\n\n{CIPHERTEXT}",
}


def scanner(typical_spam=5.0, **settings):
    model = on_fixtures()
    model.calibration = Calibration(held_out_ham=45, typical_spam=typical_spam)
    return Scanner(model, Settings(stages=Stages(**GROWN_UP), **settings))


def outcome(scan):
    return scan.verdict.action, scan.verdict.note


def headers_of(name):
    return unseen(name).partition(b"Content-Type")[0]


@pytest.mark.parametrize("costs", [Costs(), Costs(quarantine=None, reject=Cost(100, 0))])
def test_the_bar_follows_the_sites_typical_spam(costs):
    assert outcome(scanner(costs=costs).scan(unseen("sure-spam"))) == (max(costs.thresholds()), "")
    assert outcome(scanner(40, costs=costs).scan(unseen("sure-spam"))) == (Action.TAG, "unfamiliar")
    assert outcome(scanner(40, costs=costs).scan(unseen("ham"))) == (Action.PASS, "")


@pytest.mark.parametrize(
    ("in_both", "only_in_spam", "bar"),
    [(70, 20, 0.259 * 32 / 0.7 ** (2 / 3)), (90, 0, 0.259 * 32 / 0.4 ** (2 / 3)), (2, 50, 2.5 / 0.02)],
)
def test_the_bar_is_the_manuals(in_both, only_in_spam, bar):
    counts = [1, 1, 0, 0] * in_both + [0, 1, 0, 0] * only_in_spam + [0] * 4 * (100 - in_both - only_in_spam)
    hidden = [1, 1, 0, 0] * 50  # Words that nobody sees make nothing familiar.
    familiarity = Familiarity(bytes(array("Q", [1] * 100 + [4] * 50)), bytearray(array("I", counts + hidden)))
    assert familiarity.min_score_to_hold(16) == pytest.approx(bar)


def test_another_language_is_not_held_until_some_ham_has_it():
    """Both kinds of Greek mail draw on the same common words, and only spam has brought them so far."""
    rng = random.Random(1)
    common, offers, notes = (["".join(rng.choices("αβγδεζηθικλμ", k=5)) for _ in range(30)] for _ in range(3))

    def greek(words, count):
        return [mail(" ".join(rng.choices(words, k=200))) for _ in range(count)]

    spam = fixture_mail("spam") + greek(common * 3 + offers, 30)
    [letter], [offer] = greek(common * 8 + notes, 1), greek(common + offers, 1)

    def judged(ham, raw):
        model = learned(fixture_mail("ham") + ham, spam)
        model.calibration = Calibration(held_out_ham=45, typical_spam=5)
        return outcome(Scanner(model, Settings(stages=Stages(**GROWN_UP))).scan(raw))

    assert judged([], letter) == (Action.TAG, "unfamiliar")
    assert judged(greek(common * 8 + notes, 20), letter) == (Action.PASS, "")
    assert judged(greek(common * 8 + notes, 20), offer) == (Action.QUARANTINE, "")


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_encrypted_mail_is_judged_by_its_headers_alone(body):
    scan = scanner(costs=Costs(tag=Cost(1, 0.5), quarantine=Cost(3, 0))).scan
    assert outcome(scan(headers_of("sure-spam") + body.encode())) == (Action.TAG, "encrypted")
    good = scan(headers_of("ham") + body.encode())
    assert outcome(good) == (Action.PASS, "")
    names = " ".join(map(good.tokens.name, range(len(good.tokens))))
    assert not any(word in names for word in ("length:", "pgp", "pkcs7", "content-", "attachment:"))


@pytest.mark.parametrize("subject", ["...", "[...]", ""])
def test_an_encrypted_subject_is_no_evidence(subject):
    tokens = scanner().scan(f"Subject: {subject}\n{BODIES['pgp']}".encode()).tokens
    assert set(map(tokens.name, range(len(tokens)))) <= {"(every message)", "after first:subject"}


def test_posing_as_encrypted_leaves_the_score_as_it_was():
    plain, posing = (scanner().scan(unseen("sure-spam") + tail) for tail in (b"", ARMOR.encode()))
    assert posing.verdict.score == plain.verdict.score
    assert outcome(posing) == (Action.TAG, "encrypted")


@pytest.mark.parametrize("old", ["\n\n", "=AbCd"])
def test_no_prose_hides_in_armor(old):
    assert "claim your prize" in read(mail(ARMOR.replace(old, "\nComment: claim your prize\n\n"))).text


def test_a_program_behind_a_pgp_label_is_still_an_attachment():
    scan = scanner().scan(BODIES["pgp"].replace("encrypted.asc", "invoice.exe").encode())
    assert {"attachment:exe", "length:under 1"} <= set(map(scan.tokens.name, range(len(scan.tokens))))


@pytest.mark.parametrize("options", [[], ["-stream"]])
def test_smime_that_is_only_signed_is_read(tmp_path, options):
    def openssl(*arguments, text=""):
        command = ["openssl", *arguments]
        return subprocess.run(
            command, input=text.encode(), cwd=tmp_path, capture_output=True, check=True
        ).stdout

    openssl(*"req -x509 -newkey rsa:2048 -noenc -subj /CN=a -keyout key -out cert".split())
    text = "claim your prize\n" * 500 + "now"
    signed = openssl(*"cms -sign -nodetach -text -signer cert -inkey key".split(), *options, text=text)
    reading = read(signed.replace(b"\r", b""))
    assert (reading.text.strip(), reading.is_encrypted) == (text, False)
    assert read(openssl("cms", "-encrypt", *options, "cert", text=text).replace(b"\r", b"")).is_encrypted


def test_new_words_speak_for_ham_only_while_ham_is_scarce():
    ham, spam = fixture_mail("ham"), fixture_mail("spam")
    known = "Claim your cash prize now! Click here. "
    new = mail(known + " ".join(f"word{number}" for number in range(30)))
    scarce, balanced = learned(ham[:2], spam), learned(ham, spam)
    assert score(scarce, new) < 0 < score(scarce, spam[0])
    assert Scanner(balanced, Settings()).scan(new).evidence.base == 0
    scarce.lessons = [400, 100_000]
    assert Scanner(scarce, Settings()).scan(new).evidence.base == scarce.prior
