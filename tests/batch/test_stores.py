"""Files in S3 and on an FTP server. Both servers run here, on the loopback address."""

import io
import json
import threading
from itertools import count

import boto3
import fsspec
import pandas as pd
import pytest
from moto.server import ThreadedMotoServer
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer
from runs import Killed

import pairtune
from pairtune import PairtuneError

pytestmark = pytest.mark.slow
_NUMBERS = count()


@pytest.fixture(scope="module")
def s3():
    """A client of moto's server, which stands for another program that uses the same store."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            patch.setenv(name, "dummy")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
        yield boto3.client("s3", endpoint_url=endpoint)
    server.stop()


class Bucket:
    def __init__(self, client):
        self._client, self.name = client, f"pairs-{next(_NUMBERS)}"
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, key, content=b""):
        self._client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def names(self):
        return [each["Key"] for each in self._client.list_objects_v2(Bucket=self.name)["Contents"]]


@pytest.fixture
def bucket(s3, folder):
    """It holds the three files in in/."""
    bucket = Bucket(s3)
    for file in folder.iterdir():
        bucket.put(f"in/{file.name}", file.read_bytes())
    return bucket


def test_a_file_that_another_program_wrote_meanwhile_is_kept(classifier, bucket):
    pairtune.predict(classifier, f"{bucket.url}/in", f"{bucket.url}/out/a.csv")
    fsspec.filesystem("s3").ls(f"{bucket.url}/out")
    bucket.put("out/b.csv", b"precious")
    with pytest.raises(PairtuneError, match="exists"):
        pairtune.predict(classifier, f"{bucket.url}/in", f"{bucket.url}/out/b.csv")
    assert bucket.get("out/b.csv") == b"precious"


def test_a_file_that_is_new_since_the_last_call_is_read(classifier, bucket):
    assert len(pairtune.predict(classifier, f"{bucket.url}/in").to_frame()) == 60
    bucket.put("in/3.csv", bucket.get("in/0.csv"))
    assert len(pairtune.predict(classifier, f"{bucket.url}/in").to_frame()) == 80


@pytest.mark.parametrize("file", ["in", "in/0.csv", "in/*.csv"])
def test_resuming_sees_a_change_only_where_there_is_one(file, classifier, bucket, scored):
    file, out = f"{bucket.url}/{file}", f"{bucket.url}/out"
    scored.limit = 1
    with pytest.raises(Killed):
        pairtune.predict(classifier, file, out, piece_rows=8)
    fsspec.filesystem("s3").ls(f"{bucket.url}/in")
    result = pairtune.predict(classifier, file, out, piece_rows=8, resume=True)
    # Given an address, pandas would use Arrow's client for S3, which fsspec's settings miss.
    parts = [
        pd.read_parquet(io.BytesIO(bucket.get(key))) for key in bucket.names() if "part" in key
    ]
    assert result["resumed"] == 1 and sum(map(len, parts)) == result["rows"] == sum(scored)
    bucket.put("in/0.csv", bucket.get("in/1.csv"))
    with pytest.raises(PairtuneError, match="Cannot resume.*has changed"):
        pairtune.predict(classifier, file, out, piece_rows=8, resume=True)


def test_a_manifest_with_the_checksums_of_version_0_2_resumes(classifier, bucket, scored):
    scored.limit, file, out = 1, f"{bucket.url}/in", f"{bucket.url}/out"
    with pytest.raises(Killed):
        pairtune.predict(classifier, file, out)
    manifest = json.loads(bucket.get("out/_pairtune.json"))
    ukey = fsspec.filesystem("s3").ukey
    manifest["input"] = {key: ukey(f"{file}/{key}") for key in manifest["input"]}
    bucket.put("out/_pairtune.json", json.dumps(manifest).encode())
    assert pairtune.predict(classifier, file, out, resume=True)["resumed"] == 1


@pytest.mark.parametrize("output", ["parts", "out.csv"])
def test_a_mistyped_bucket_is_refused_before_any_scoring(output, classifier, folder, s3, scored):
    with pytest.raises(PairtuneError, match="s3://mistyped.*bucket does not exist"):
        pairtune.predict(classifier, folder, f"s3://mistyped/{output}")
    assert not scored and "mistyped" not in [each["Name"] for each in s3.list_buckets()["Buckets"]]


def test_folders_that_a_console_made_are_empty(classifier, bucket):
    for key in ("in/", "in/later/", "out/", "out.v2/"):
        bucket.put(key)
    for file, out in [("in", "out"), ("in/*", "out.v2")]:
        result = pairtune.predict(classifier, f"{bucket.url}/{file}", f"{bucket.url}/{out}")
        assert (result["rows"], result["parts"]) == (60, 3)


@pytest.mark.parametrize("output", ["out[1].csv", "run[1]/out.csv"])
def test_brackets_are_part_of_a_name(output, classifier, bucket, rows):
    bucket.put("in[1].csv", bucket.get("in/1.csv"))
    before = bucket.names()
    pairtune.predict(classifier, f"{bucket.url}/in[1].csv", f"{bucket.url}/{output}", resume=True)
    assert list(pd.read_csv(io.BytesIO(bucket.get(output))).text_a) == list(rows.text_a[20:40])
    assert sorted(bucket.names()) == sorted([*before, output])


@pytest.mark.parametrize(
    ("file", "output", "message"),
    [
        ("in", "in/out.csv", "lies within"),
        ("in/0.csv", "in/0.csv", "being read"),
        ("in", "out.pdf", "s3://.*out.pdf does not say which format"),
        ("in/9.csv", "out.csv", "in/9.csv: not found"),
    ],
)
def test_mistakes_are_refused(file, output, message, classifier, bucket, scored):
    before = bucket.names()
    with pytest.raises(PairtuneError, match=message):
        pairtune.predict(classifier, f"{bucket.url}/{file}", f"{bucket.url}/{output}")
    assert not scored and bucket.names() == before


def test_other_commands_take_no_address_for_a_local_name(ranker, rows, bucket):
    with pytest.raises(PairtuneError, match="is an address"):
        pairtune.rerank(ranker, rows[["text_a"]], f"{bucket.url}/out.csv", corpus=rows[["text_b"]])


@pytest.fixture
def ftp(tmp_path):
    """The address of a server that shares tmp_path."""

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        authorizer.add_user("ann", "secret", str(tmp_path), perm="elradfmw")

    server, stop = FTPServer(("127.0.0.1", 0), Handler), threading.Event()

    def serve():
        while not stop.is_set():
            server.serve_forever(timeout=0.01, blocking=False, handle_exit=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    yield f"ftp://ann:secret@127.0.0.1:{server.address[1]}"
    stop.set()
    thread.join()


@pytest.mark.parametrize(("file", "output"), [("in", "new/parts[1]"), ("in/*.csv", "out.parquet")])
def test_ftp_keeps_its_host_and_hides_its_password(
    file, output, classifier, rows, folder, ftp, scored, tmp_path, capsys
):
    scored.limit = 1
    with pytest.raises(Killed):
        pairtune.predict(classifier, f"{ftp}/{file}", f"{ftp}/{output}", resume=True)
    result = pairtune.predict(classifier, f"{ftp}/{file}", f"{ftp}/{output}", resume=True)
    assert list(pd.read_parquet(tmp_path / output).text_a) == list(rows.text_a)
    assert scored == [20, 20, 20] and not list(tmp_path.rglob(".*"))
    assert "secret" not in f"{result} {result.to_dict()} {capsys.readouterr()}"
