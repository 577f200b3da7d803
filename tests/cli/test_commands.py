"""Help, version and `omniattn devices`."""

import os
import re

import pytest
from harness import assert_fails, devices, omniattn, strict_json, succeed


def test_version() -> None:
    assert re.fullmatch(r"omniattn \d+\.\d+\.\d+\n", succeed("--version"))


@pytest.mark.parametrize("command", ["devices", "run", "mask", "bench", "check"])
def test_help(command: str) -> None:
    assert command in succeed("--help")
    assert "--json" in succeed(command, "--help")


def test_unknown_commands() -> None:
    assert_fails(omniattn(), 2, "usage")
    assert_fails(omniattn("walk"), 2, "'walk'")
    assert_fails(omniattn("devices", "--all"), 2, "--all")


def test_a_reserved_command_is_refused_by_name() -> None:
    assert_fails(omniattn("tune"), 2, "name a workload")


def test_text_and_json_list_the_same_devices() -> None:
    text = succeed("devices")
    assert devices()[-1]["id"] == "reference"
    for device in devices():
        assert device["kernels"]
        assert ("decode" in device["kernels"]) == (device["id"] != "reference")
        for fact in (device["id"], device["name"], *device["kernels"]):
            assert fact in text


def test_a_missing_driver_is_listed_with_its_reason() -> None:
    no_driver = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), "absent.json")
    process = omniattn("devices", "--json", env=os.environ | no_driver)
    assert process.returncode == 0
    reasons = {each["id"]: each["reason"] for each in strict_json(process.stdout)["unavailable"]}
    assert reasons["vulkan:0"]
