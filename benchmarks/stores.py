"""Converting from an S3 server on loopback, beside the same conversion from the disk.

The server is MinIO if `minio` is on the PATH, and else moto's. It shares the cores with the conversion.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

from harness import ROBODATA, arguments, footage, measure, ratio, show, workspace, write_h2r

KEY_ID, SECRET = "benchmark", "benchmark-only"
# The user's own settings. Some, such as AWS_ENDPOINT_URL_S3, would outrank ours and lead to a real store.
AMBIENT = [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "GCE_", "FSSPEC_", "S3_"))]


@contextmanager
def server(folder):
    """Yields the settings that lead to it, and that keep the client from looking for any others."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = probe.getsockname()
    settings = {
        "AWS_ENDPOINT_URL": f"http://{host}:{port}",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_CONFIG_DIR": os.devnull,
        "NO_GCE_CHECK": "true",
    }
    if shutil.which("minio"):
        command = [
            "minio",
            "server",
            "--address",
            f"{host}:{port}",
            "--certs-dir",
            folder / "certs",
            folder / "objects",
        ]
    else:
        command = [sys.executable, "-m", "moto.server", "-H", host, "-p", str(port)]
    print(f"server: {'MinIO' if command[0] == 'minio' else 'moto'}")
    minio = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    for name in AMBIENT:
        del os.environ[name]
    os.environ.update(settings)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={**os.environ, **minio}, **quiet) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection((host, port)):
                    break
                time.sleep(0.1)
            yield settings
        finally:
            process.kill()


def compare(name, source, flags, settings, options, target):
    import s3fs

    folder, size = source.parent, sum(path.stat().st_size for path in source.rglob("*") if path.is_file())
    s3fs.S3FileSystem().put(str(source), f"benchmark/{source.name}", recursive=True, batch_size=2)
    print(f"{name}, {size / 1e6:,.0f} MB, with a cache of a tenth of that")
    cache = {"ROBODATA_CACHE_DIR": folder / "downloads", "ROBODATA_CACHE_GB": size / 10 / 1e9}
    unset = [f"-u{name}" for name in AMBIENT]
    environment = ["env", *unset, *(f"{key}={value}" for key, value in {**settings, **cache}.items())]
    places = {"from the disk": source, "from the store": f"s3://benchmark/{source.name}"}
    runs = {label: [] for label in places}
    for label in [*places] * options.repeat:  # in turns, since a machine's speed drifts
        command = [*environment, *ROBODATA, "convert", places[label], "-o", folder / "out", "--workers", 2, *flags]
        runs[label].append(measure(command, folder / "out"))
    local, remote = (show(label, min(own, key=lambda run: run.seconds)) for label, own in runs.items())
    ratio("time against the disk", remote.seconds / local.seconds, at_most=target)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=40)
    parser.add_argument("--frames", type=int, default=40, help="of an episode")
    options = parser.parse_args()
    with workspace() as folder, server(folder) as settings:
        import s3fs

        s3fs.S3FileSystem().mkdir("benchmark")
        raw = write_h2r(folder / "h2r", footage(options.footage), options.episodes, options.frames)
        compare("H2R with uncompressed images", raw, ("--task", "t"), settings, options, 1.2)
        measure(
            [*ROBODATA, "convert", raw, "-o", folder / "v21", "--task", "t", "--to", "lerobot-v2.1", "--codec", "h264"]
        )
        compare("LeRobot v2.1, from H.264 to AV1", folder / "v21", ("--codec", "av1"), settings, options, 1.2)


if __name__ == "__main__":
    main()
