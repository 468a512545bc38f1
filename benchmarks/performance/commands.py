"""Whole processes: batches beside bogofilter, one message beside bare Python, spamc beside spamd."""

import shutil
import sys
from functools import partial

from bench import alternating, index_lines, installation, report, seconds
from corpus import read_corpus
from peers import SpamAssassin

from servers.process import free_port


def measure(corpus, large):
    spamd_port = free_port()
    with installation(spamd={"listen": f"127.0.0.1:{spamd_port}"}) as site:
        _batches(site, corpus, large)
        message = index_lines(corpus)[-1][1]
        one_message(site, message.read_bytes(), "a small message")
        one_message(site, max((path.read_bytes() for _, path in index_lines(large)), key=len), "the largest")
        for command in (
            ["status"],
            ["explain", message],
            ["train", "--spam", message],
            ["forget", message],
            ["rebuild"],
        ):
            report(
                f"{command[0]}, on the model of {corpus.name}", 1000 * seconds(site.command(*command)), "ms"
            )
        with site.serving():
            _spamc(spamd_port, read_corpus(corpus))


def one_message(site, raw, what):
    for command in "score", "filter":
        ours, bare = alternating(
            21, partial(seconds, site.command(command), raw), partial(seconds, [sys.executable, "-c", ""])
        )
        report(f"{command}, {what}", 1000 * ours, "ms")
        report(f"{command}, {what}, in start-ups of bare Python", ours / bare, "times")


def _batches(site, corpus, large):
    wordlist = site.folder / "bogofilter"

    def bogofilter(flag, mail, label=None):
        names = "".join(f"{path}\n" for has, path in index_lines(mail) if label in (has, None))
        return seconds(["bogofilter", "-C", "-d", wordlist, "-b", flag], names.encode(), (0, 1, 2))

    def train_bogofilter():
        shutil.rmtree(wordlist, ignore_errors=True)
        wordlist.mkdir()
        return bogofilter("-n", corpus, "ham") + bogofilter("-s", corpus, "spam")

    def train():
        shutil.rmtree(site.state_dir, ignore_errors=True)
        return seconds(site.command("train", "--index", corpus / "index"))

    ours, theirs = alternating(5, train, train_bogofilter)
    report(f"train on {corpus.name}", ours, "s", "bogofilter", theirs)
    for mail in corpus, large:
        score = partial(seconds, site.command("score", "--json", "--index", mail / "index"))
        ours, theirs = alternating(5, score, partial(bogofilter, "-T", mail))
        report(f"score {mail.name}", ours, "s", "bogofilter", theirs)


def _spamc(port, mails):
    sample = mails[:: len(mails) // 300]
    with SpamAssassin() as spamd:
        for is_spam, raw in sample[::2]:
            spamd.learn(raw, is_spam)

        def check(port, raw):
            return 1000 * seconds(["spamc", "-x", "-R", "-d", "127.0.0.1", "-p", str(port)], raw)

        unseen = [iter(sample[1::2]), iter(sample[1::2])]
        ours, theirs = alternating(
            len(sample) // 2,
            lambda: check(port, next(unseen[0]).raw),
            lambda: check(spamd.port, next(unseen[1]).raw),
        )
    report("spamc, one message", ours, "ms", "spamd", theirs)
