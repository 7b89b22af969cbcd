"""The command on the simulated Unified Bus, as its users type it."""

import json
import os
import re
import subprocess
import unittest
from pathlib import Path

BIN = Path(os.environ["BUILD_DIR"]) / "bin"


def run(program, *arguments, **environment):
    return subprocess.run(
        [BIN / program, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


class UnifiedBus(unittest.TestCase):
    def test_the_benchmark_runs_in_two_terminals(self):
        for devices in ("urma0", "urma0,urma1,urma2,urma3"):
            common = ["--protocol=ub", f"--device_name={devices}", "--metadata_server=P2PHANDSHAKE"]
            common += ["--buffer_size=64M"]
            command = [BIN / "transfer_engine_bench", "--mode=target", *common]
            with subprocess.Popen(
                [*command, "--local_server_name=127.0.0.1"], stdout=subprocess.PIPE, text=True
            ) as target:
                try:
                    port = re.search(r"listening on 127.0.0.1:(\d+)", target.stdout.readline())[1]
                    done = run(
                        "transfer_engine_bench",
                        *["--mode=initiator", *common, "--segment_size=8388608", "--batch_size=1"],
                        *[f"--segment_id=127.0.0.1:{port}", "--duration=0.3", "--json"],
                    )
                finally:
                    target.terminate()
            self.assertEqual((done.returncode, done.stderr, target.returncode), (0, "", 0))
            report = json.loads(done.stdout)
            self.assertEqual((report["transport"], report["verified"]), ("ub", True))

    def test_info_shows_the_devices_and_the_matrix(self):
        self.assertIn("ub", run("moonwire", "--list-transports").stdout.split())
        info = run("moonwire", "info").stdout
        self.assertRegex(info, "urma3 +up")
        self.assertRegex(info, "cpu:0 +prefers urma0 urma1 urma2 urma3")

    def test_info_says_why_there_is_no_device(self):
        listed = run("moonwire", "--list-transports", SIM_UB_DEVICES="0")
        self.assertNotIn("ub", listed.stdout.split())
        info = run("moonwire", "info", SIM_UB_DEVICES="0").stdout
        self.assertRegex(info, "ub +unavailable: liburma finds no device")

    def test_bad_choices_are_explained(self):
        bench = ["bench", "--protocol=ub", "--buffer_size=8M"]
        self.assertIn("urma9: there is no", run("moonwire", *bench, "--device_name=urma9").stderr)
        self.assertIn("rtp or ctp", run("moonwire", *bench, MOONWIRE_UB_TRANSPORT="x").stderr)
        self.assertIn("/absent", run("moonwire", *bench, "--nic_priority_matrix=/absent").stderr)

    def test_the_compact_transport_works_too(self):
        bench = ["bench", "--protocol=ub", "--buffer_size=8M", "--duration=0.1"]
        self.assertEqual(run("moonwire", *bench, MOONWIRE_UB_TRANSPORT="ctp").returncode, 0)


if __name__ == "__main__":
    unittest.main()
