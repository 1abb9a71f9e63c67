"""What people expect of any command: help, a manual, plain refusals, and progress on a terminal."""

import json
import os
import pty
import re
import select
import subprocess
import tempfile
import unittest
from pathlib import Path

MOORAGE = str(Path(os.environ["BUILD_FOLDER"]) / "moorage")
MANUAL = Path(os.environ["BUILD_FOLDER"]) / "moorage.1"
SOURCE = Path(os.environ["SOURCE_FOLDER"])
HEADER = b"Thread,Time,Action,Pointer,Size,Stream\n"
ROWS = b"1,00:00:00.0,allocate,0x1000,256,0\n1,00:00:00.0,free,0x1000,256,0\n"


class Habits(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "t.csv").write_bytes(HEADER + ROWS)

    def run_with(self, arguments: str, status: int = 0, **variables: str) -> str:
        """Standard output on success, and else standard error."""
        done = subprocess.run(
            [MOORAGE, *arguments.split()],
            cwd=self.folder,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotIn("Sanitizer", done.stderr)
        return done.stderr or done.stdout

    def test_every_command_and_option_is_in_the_help_and_the_manual(self) -> None:
        subprocess.run(["mandoc", "-T", "lint", "-W", "warning", MANUAL], check=True)
        manual = MANUAL.read_text().replace("\\-", "-")
        commands = re.findall(r"^  (\w+)  ", self.run_with("--help"), re.MULTILINE)
        self.assertLessEqual({"doctor", "replay", "report", "run", "selftest"}, set(commands))
        for command in commands:
            text = self.run_with(f"{command} --help")
            self.assertEqual(self.run_with(f"help {command}"), text)
            self.assertIn(f"Examples:\n  moorage {command}", text)
            self.assertLessEqual(max(map(len, text.splitlines())), 80)
            section = manual.split(f".SS {command}\n")[1].split("\n.S")[0]
            for option in set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)):
                self.assertIn(option, manual if option == "--help" else section)
            self.assertIn(f"moorage {command} --help", self.run_with(f"{command} --nonsense", 2))

    def test_the_manual_has_every_setting(self) -> None:
        sources = "".join(path.read_text() for path in (SOURCE / "src").rglob("*.c"))
        for name in set(re.findall(r'"(MOORAGE_[A-Z_]+)"', sources)):
            self.assertIn(f".B {name}\n", MANUAL.read_text())

    def test_report_refuses_plainly(self) -> None:
        for arguments, status, message in (
            ("t.csv", 2, "needs one trace and -o"),
            ("t.csv -o - --text", 2, "cannot both go to standard output"),
            ("absent.csv -o r.html", 2, "absent.csv"),
            ("t.csv -o ./t.csv", 2, "is the trace itself"),
            ("t.csv -o r.html --device two", 2, "takes a device's number"),
            ("t.csv -o r.html --kind gpu", 2, "takes device, pinned or host"),
            ("t.csv -o r.html --kind pinned", 2, "only: device 0 (peak 256 B)"),
            ("t.csv -o absent/r.html", 1, "cannot write absent/r.html"),
            ("t.csv -o /dev/full", 1, "No space left"),
        ):
            self.assertIn(message, self.run_with(f"report {arguments}", status))
        self.assertEqual([p.read_bytes() for p in self.folder.iterdir()], [HEADER + ROWS])

    def test_report_replaces_only_a_report_and_only_with_a_whole_page(self) -> None:
        page = self.folder / "r.html"
        page.write_text("notes")
        self.assertIn("-o would replace r.html", self.run_with("report t.csv -o r.html", 2))
        self.assertEqual(page.read_text(), "notes")
        page.write_text("")
        self.run_with("report t.csv -o r.html")
        page.chmod(0o640)
        before = page.read_bytes()
        limited = ["sh", "-c", 'ulimit -f 8; "$0" report t.csv -o r.html', MOORAGE]
        done = subprocess.run(limited, cwd=self.folder, capture_output=True, text=True)
        self.assertIn("cannot write r.html: File too large", done.stderr)
        self.assertEqual(page.read_bytes(), before)
        (self.folder / "link").symlink_to("r.html")
        self.run_with("report ./t.csv -o link")
        self.assertNotEqual(page.read_bytes(), before)
        self.assertEqual(page.stat().st_mode & 0o777, 0o640)
        self.assertEqual({p.name for p in self.folder.iterdir()}, {"link", "r.html", "t.csv"})

    def test_the_traced_programs_settings_do_not_touch_a_report(self) -> None:
        page = self.run_with("report t.csv -o -")
        self.assertRegex(page, r"(?s)^<!DOCTYPE html>.*</html>\n$")
        settings = {"MOORAGE_LIMIT": "1", "MOORAGE_TRACE": "t.csv"}
        self.assertEqual(self.run_with("report t.csv -o -", 0, **settings), page)
        self.assertEqual([p.read_bytes() for p in self.folder.iterdir()], [HEADER + ROWS])

    def test_the_doctors_json_holds_any_text(self) -> None:
        output = json.loads(self.run_with("doctor --json", 1, MOORAGE_LIMIT='"\\\n\udcff'))
        self.assertIn('MOORAGE_LIMIT="\\??', [finding["found"] for finding in output["findings"]])
        statuses = [finding["status"] for finding in output["findings"]]
        self.assertEqual(output["problems"], statuses.count("problem"))

    def test_selftest_reports_what_passed_and_what_failed(self) -> None:
        self.assertIn("26 passed, 0 skipped, 0 failed", self.run_with("selftest --backend sim"))
        report = self.run_with(
            "selftest --backend sim --device 1 kinds sleep", 1, MOORAGE_LIMIT="1"
        )
        self.assertRegex(report, r"Device 1\n  kinds +FAILED +moor_alloc gave MOOR_ERR_OUT_OF")
        self.assertIn("1 passed, 0 skipped, 1 failed", report)
        self.assertIn("no check is named", self.run_with("selftest nonsense", 2))
        self.assertIn("no device 7", self.run_with("selftest --backend sim --device 7", 2))

    def test_progress_shows_on_a_terminal_alone(self) -> None:
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        command = [MOORAGE, "replay", "-", "--backend", "sim"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        piped = subprocess.Popen(command, stderr=subprocess.PIPE, **pipes)
        watched = subprocess.Popen(command, stderr=terminal, **pipes)
        # Both read for as long as it takes the second to show something.
        for rows in [HEADER] + [ROWS * 1000] * 200:
            piped.stdin.write(rows)
            watched.stdin.write(rows)
            if select.select([screen], [], [], 0.05)[0]:
                break
        self.assertEqual(piped.communicate()[1], b"")
        watched.communicate()
        os.write(terminal, b"$")
        shown = b""
        while not shown.endswith(b"$"):
            shown += os.read(screen, 4096)
        self.assertRegex(shown, rb"^\rreading: [\d.]+ .iB.*\r +\r\$$")


if __name__ == "__main__":
    unittest.main()
