"""chunkscan acts as the identity that the user named, or says why it cannot. An output may have its own."""

import base64
import hmac
import json
import re

import numpy as np
import pytest

import servers
from buckets import assert_holds, contents, write_array
from processes import python
from servers import ACCESS_KEY, SECRET_KEY, Response, Server
from sites import listing_mock

CELLS = np.array([1, np.nan, 2], "f4")
OTHER_KEY, OTHER_SECRET = "OTHERACCESSKEY", "other/hidden+secret"
KEYS = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
OTHER_KEYS = f"aws_access_key_id = {OTHER_KEY}\naws_secret_access_key = {OTHER_SECRET}\n"
NO_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


class Home:
    """A home folder, and an environment in which every other source of a login, or other host, is `trap`."""

    def __init__(self, folder, trap):
        self.folder, self.trap = folder, trap
        (folder / ".aws").mkdir()
        services = ["AWS_METADATA_ENDPOINT", "AWS_ENDPOINT_URL_STS", "IDENTITY_ENDPOINT", "ALL_PROXY"]
        self.variables = (
            dict.fromkeys(services, trap.url)
            | dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], trap.url.removeprefix("http://"))
            | dict.fromkeys(["AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"])
            | {"HOME": str(folder), "NO_PROXY": servers.LOOPBACK}
        )

    def write(self, **files):
        for name, text in files.items():
            (self.folder / ".aws" / name).write_text(text)

    def __call__(self, **variables):
        return self.variables | variables


@pytest.fixture
def home(tmp_path_factory):
    with Server(lambda _: Response(403)) as trap:
        yield Home(tmp_path_factory.mktemp("home"), trap)
    assert not trap.log


@pytest.fixture
def store(bucket):
    return write_array(bucket.folder / "in.zarr", CELLS, name=None, chunks=(1,))


def signers(server):
    """The access key and the region of each request."""
    return {re.search(r"Credential=(\w+)/\d+/([\w-]+)", each.headers["authorization"]).groups() for each in server.log}


class TestProfiles:
    @pytest.mark.parametrize(
        ("files", "profile", "region"),
        [
            ({"credentials": f"[default]\n{OTHER_KEYS}\n[lab]\n{KEYS}[lab2]\n{OTHER_KEYS}"}, "lab", "us-east-1"),
            ({"config": f"[default]\nregion = sa-east-1\n[profile lab]\nregion=eu-west-3\n{KEYS}"}, "lab", "eu-west-3"),
            ({"credentials": f"[lab]\n{KEYS}", "config": f"[profile lab]\n{OTHER_KEYS}"}, "lab", "us-east-1"),
            ({"credentials": f"[default]\n{KEYS}", "config": "[default]\nregion = sa-east-1"}, None, "sa-east-1"),
            ({"credentials": f"# mine\n[lab]\n; new\n{KEYS}".replace("\n", "\r\n")}, "lab", "us-east-1"),
        ],
        ids=["credentials", "config", "both", "default", "comments"],
    )
    def test_static_keys(self, bucket, store, home, files, profile, region):
        home.write(**files)
        bucket.run("scan", bucket.url(), **home(AWS_PROFILE=profile, **NO_KEYS))
        assert signers(bucket.proxy) == {(ACCESS_KEY, region)}

    def test_files_that_the_environment_names(self, bucket, store, home):
        home.write(
            credentials=f"[lab]\n{OTHER_KEYS}", keys=f"[lab]\n{KEYS}", settings="[profile lab]\nregion = me-south-1"
        )
        files = {"AWS_SHARED_CREDENTIALS_FILE": "keys", "AWS_CONFIG_FILE": "settings"}
        files = {variable: str(home.folder / ".aws" / name) for variable, name in files.items()}
        bucket.run("scan", bucket.url(), **home(AWS_PROFILE="lab", **files, **NO_KEYS))
        assert signers(bucket.proxy) == {(ACCESS_KEY, "me-south-1")}

    def test_the_endpoint_of_a_profile(self, cli, bucket, store, home):
        home.write(config=f"[profile lab]\n{KEYS}endpoint_url = {bucket.proxy.url}\n")
        variables = home(AWS_PROFILE="lab", AWS_ENDPOINT_URL=None, **NO_KEYS)
        report = cli.json("scan", bucket.url(), env=servers.client_environment(bucket.proxy.url, **variables))
        assert report["work"]["requests"] == len(bucket.proxy.log)

    def test_keys_in_the_environment_outrank_it(self, bucket, store, home):
        home.write(credentials=f"[lab]\n{OTHER_KEYS}aws_session_token = of-another-login\n")
        bucket.run("scan", bucket.url(), **home(AWS_PROFILE="lab"))
        assert signers(bucket.proxy) == {(ACCESS_KEY, "us-east-1")}
        assert not bucket.requests(lambda request: "x-amz-security-token" in request.headers)

    def test_anonymous_needs_none(self, public_bucket, home):
        write_array(public_bucket.folder / "in.zarr", CELLS, chunks=(1,))
        public_bucket.run("scan", public_bucket.url(), **home(AWS_PROFILE="missing", **NO_KEYS))

    def test_its_token_is_sent_and_its_secrets_are_never_shown(self, bucket, store, home):
        token = "hidden/session+token=="
        home.write(credentials=f"[lab]\n{OTHER_KEYS}aws_session_token = {token}\n")
        bucket.proxy.inject(
            lambda *_: Response(403, f"<Error>no {OTHER_SECRET} {token}</Error>".encode()), lambda _: True
        )
        done = bucket.run("scan", bucket.url(), status=1, **home(AWS_PROFILE="lab", **NO_KEYS))
        assert bucket.proxy.log[0].headers["x-amz-security-token"] == token
        assert ("403" in done.stderr, "hidden" in done.stderr) == (True, False)

    @pytest.mark.parametrize(
        ("section", "profile", "words"),
        [
            ("[profile other]\nregion = eu-west-1", "lab", "lab"),
            ("[profile lab]\nregion = eu-west-1", "lab", "lab"),
            (f"[profile lab]\naws_access_key_id = {ACCESS_KEY}", "lab", "lab"),
            (f"[profile lab]\n{KEYS}role_arn = arn:aws:iam::1:role/reader", "lab", "role_arn"),
            ("[profile lab]\nsso_session = work", "lab", "sso"),
            ("[profile lab]\ncredential_process = true", "lab", "credential_process"),
            ("[default]\nsso_account_id = 1", None, "sso"),
        ],
        ids=["missing", "no keys", "no secret", "role", "sso", "process", "default sso"],
    )
    def test_one_that_cannot_be_used_is_refused_without_a_request(self, bucket, store, home, section, profile, words):
        home.write(config=section, credentials=f"[default]\n{KEYS}" if profile else "")
        done = bucket.run("scan", bucket.url(), status=1, **home(AWS_PROFILE=profile, **NO_KEYS))
        assert words in done.stderr
        assert not bucket.proxy.log

    def test_a_role_without_a_token_file_is_refused(self, bucket, store, home):
        variables = home(AWS_ROLE_ARN="arn:aws:iam::1:role/reader", **NO_KEYS)
        assert "AWS_ROLE_ARN" in bucket.run("scan", bucket.url(), status=1, **variables).stderr
        assert not bucket.proxy.log


class TestBotocoresOrder:
    @pytest.mark.parametrize(
        ("config", "variables", "region"),
        [
            ("[default]\nregion = ca-west-1", {}, "ca-west-1"),
            ("[default]\nregion = ca-west-1\n[profile lab]\nregion = af-south-1", {"AWS_PROFILE": "lab"}, "af-south-1"),
            ("[profile lab]\nsso_session = work\nregion = af-south-1", {"AWS_PROFILE": "lab"}, "af-south-1"),
            ("[default]\nregion = ca-west-1", {"AWS_DEFAULT_REGION": "ap-east-1"}, "ap-east-1"),
        ],
        ids=["default", "named", "exported from sso", "variable"],
    )
    def test_the_region_beside_keys_in_the_environment(self, bucket, store, home, config, variables, region):
        home.write(config=config)
        bucket.run("scan", bucket.url(), **home(**variables))
        assert signers(bucket.proxy) == {(ACCESS_KEY, region)}

    @pytest.mark.parametrize(
        ("header", "profile"),
        [
            ("[profile default]", None),
            ("[default] ; at home", None),
            ("[profile  lab]  # at work", "lab"),
            ('[profile "my lab"]', "my lab"),
        ],
    )
    def test_every_spelling_of_a_section(self, bucket, store, home, header, profile):
        home.write(config=f"{header}\n{KEYS}region = ca-west-1\ns3 =\n  region = nested\n")
        bucket.run("scan", bucket.url(), **home(AWS_PROFILE=profile, **NO_KEYS))
        assert signers(bucket.proxy) == {(ACCESS_KEY, "ca-west-1")}

    def test_the_default_profile_outranks_the_role_of_a_container(self, bucket, store, home):
        home.write(credentials=f"[default]\n{KEYS}", token="of-the-container")
        container = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": home.trap.url,
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(home.folder / ".aws/token"),
        }
        bucket.run("scan", bucket.url(), **home(**container, **NO_KEYS))
        assert signers(bucket.proxy) == {(ACCESS_KEY, "us-east-1")}

    @pytest.mark.parametrize("winner", range(4), ids=["variable for s3", "variable", "services", "profile"])
    def test_the_most_specific_endpoint_wins(self, cli, bucket, store, home, winner):
        for_s3, for_all, of_service, of_profile = [*[None] * winner, bucket.proxy.url, *[home.trap.url] * (3 - winner)]
        services = f"[services mine]\nsts =\n  endpoint_url = {home.trap.url}\n"
        services += f"s3 =\n  endpoint_url = {of_service}\n" if of_service else ""
        home.write(config=f"[profile lab]\n{KEYS}endpoint_url = {of_profile}\nservices = mine\n{services}")
        variables = home(AWS_PROFILE="lab", AWS_ENDPOINT_URL_S3=for_s3, AWS_ENDPOINT_URL=for_all, **NO_KEYS)
        cli("scan", bucket.url(), env=servers.client_environment(bucket.proxy.url, **variables))
        assert signers(bucket.proxy) == {(ACCESS_KEY, "us-east-1")}

    @pytest.mark.parametrize(("section", "profile"), [("default", None), ("profile lab", "lab")])
    def test_the_endpoint_beside_keys_in_the_environment(self, cli, bucket, store, home, section, profile):
        """A request for any other host would end at the trap, which is the proxy for them all."""
        home.write(config=f"[{section}]\nendpoint_url = {bucket.proxy.url}\n{OTHER_KEYS}")
        variables = home(AWS_PROFILE=profile, AWS_ENDPOINT_URL=None)
        cli("scan", bucket.url(), env=servers.client_environment(bucket.proxy.url, **variables))
        assert signers(bucket.proxy) == {(ACCESS_KEY, "us-east-1")}


@pytest.mark.parametrize("is_named", [True, False], ids=["variable", "default place"])
def test_an_external_account_of_gcs_is_refused(site, home, is_named):
    file = home.folder / ("login.json" if is_named else ".config/gcloud/application_default_credentials.json")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"type": "external_account", "token_url": home.trap.url}))
    variables = home(GOOGLE_APPLICATION_CREDENTIALS=str(file) if is_named else None)
    done = site.run("scan", "gs://archive/in.zarr", "--endpoint", site.server.url, status=1, **variables)
    assert "external_account" in done.stderr
    assert not site.server.log


AZURE_KEY = base64.b64encode(b"a key, and not a real one").decode()


def azure_signature(request, account):
    """Azure's Shared Key for a request without a body, whose five content headers count as empty."""
    standard = ["date", "if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"]
    lines = [request.method, *[""] * 5, *(request.headers.get(name, "") for name in standard)]
    lines += [f"{name}:{value}" for name, value in sorted(request.headers.items()) if name.startswith("x-ms-")]
    lines += [f"/{account}{request.path}", *(f"{name}:{value}" for name, value in sorted(request.query.items()))]
    digest = hmac.digest(base64.b64decode(AZURE_KEY), "\n".join(lines).encode(), "sha256")
    return f"SharedKey {account}:{base64.b64encode(digest).decode()}"


class TestAzureConnectionStrings:
    @pytest.fixture
    def scan(self, site, home):
        write_array(site.folder / "archive/in.zarr", CELLS, name=None, chunks=(1,))
        site.server.serve = listing_mock(site.folder)

        def scan(settings, *flags, **variables):
            text = f"DefaultEndpointsProtocol=http;{settings};BlobEndpoint={site.server.url};"
            return site.run(
                "scan", "az://archive/in.zarr", *flags, **home(AZURE_STORAGE_CONNECTION_STRING=text), **variables
            )

        return scan

    def test_account_key(self, site, scan):
        scan(f"AccountName=lab;AccountKey={AZURE_KEY}")
        assert {each.headers["authorization"] == azure_signature(each, "lab") for each in site.server.log} == {True}

    @pytest.mark.parametrize("account", ["AccountName=lab;", ""], ids=["account", "no account"])
    def test_shared_access_signature(self, site, scan, account):
        scan(f"{account}SharedAccessSignature=sv=2024-11-04&sig=hidden%2Bsignature%3D")
        assert {(each.query["sig"], "authorization" in each.headers) for each in site.server.log} == {
            ("hidden+signature=", False)
        }

    def test_development_storage(self, site, home):
        write_array(site.folder / "devstoreaccount1/archive/in.zarr", CELLS, name=None, chunks=(1,))
        site.server.serve = listing_mock(site.folder)
        variables = home(AZURE_STORAGE_CONNECTION_STRING="UseDevelopmentStorage=true")
        report = site.json("scan", "az://archive/in.zarr", AZURITE_BLOB_STORAGE_URL=site.server.url, **variables)
        assert report["arrays"][0]["stored"] == 3

    def test_a_key_variable_outranks_it(self, site, scan):
        variables = {"AZURE_STORAGE_ACCOUNT_NAME": "mine", "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY}
        scan("AccountName=lab;AccountKey=b3RoZXI=", "--endpoint", site.server.url, **variables)
        assert {each.headers["authorization"] == azure_signature(each, "mine") for each in site.server.log} == {True}

    @pytest.mark.parametrize(
        "setting", [f"AccountKey={AZURE_KEY}", "SharedAccessSignature=sv=1&sig=hidden%2Bsignature"]
    )
    def test_its_secrets_are_never_shown(self, site, scan, setting):
        echo = setting.partition("=")[2]
        site.server.serve = lambda request: Response(403, f"<Error>{echo} {request.target}</Error>".encode())
        error = scan(f"AccountName=lab;{setting}", status=1).stderr
        assert ("403" in error, "hidden" in error, AZURE_KEY in error) == (True, False, False)


@pytest.fixture(scope="module")
def other_service(tmp_path_factory):
    root = tmp_path_factory.mktemp("other")
    with servers.s3_server(root, login=(OTHER_KEY, OTHER_SECRET)) as port:
        yield root, port


@pytest.fixture
def other(other_service, bucket, home):
    """A second service with another login, and in it an empty bucket of the same name."""
    root, port = other_service
    home.write(credentials=f"[other]\n{OTHER_KEYS}")
    with Server(servers.forward_to(port)) as proxy:
        proxy.folder = root / bucket.name
        proxy.folder.mkdir()
        yield proxy


class TestOutputs:
    @pytest.mark.parametrize("command", ["rechunk", "consolidate"])
    def test_the_same_url_on_another_service_with_another_login(self, bucket, store, other, home, command):
        before, output = contents(store), ["--output"] * (command == "consolidate")
        own = ["--output-endpoint", other.url, "--output-profile", "other"]
        report = bucket.json(command, bucket.url(), *output, bucket.url(), *own, **home())
        assert_holds(other.folder / "in.zarr", CELLS)
        assert (signers(bucket.proxy), signers(other)) == ({(ACCESS_KEY, "us-east-1")}, {(OTHER_KEY, "us-east-1")})
        assert (contents(store), bucket.changes()) == (before, [])
        assert report["work"]["requests"] == len(bucket.proxy.log) + len(other.log)

    def test_the_same_url_on_the_same_service_is_still_an_overlap(self, bucket, store, home):
        done = bucket.run(
            "rechunk",
            bucket.url(),
            bucket.url("in.zarr/new"),
            "--output-endpoint",
            bucket.proxy.url,
            status=1,
            **home(),
        )
        assert "inside the input" in done.stderr
        assert not bucket.changes()

    def test_an_endpoint_alone_keeps_the_login(self, bucket, store, home):
        with Server(bucket.proxy.serve) as second:
            bucket.run("rechunk", bucket.url(), bucket.url("out.zarr"), "--output-endpoint", second.url, **home())
        assert (signers(second), bucket.changes()) == ({(ACCESS_KEY, "us-east-1")}, [])
        assert_holds(bucket.folder / "out.zarr", CELLS)

    def test_a_profile_outranks_the_login_and_the_endpoint_of_the_input(self, public_bucket, bucket, other, home):
        write_array(public_bucket.folder / "in.zarr", CELLS, name=None, chunks=(1,))
        home.write(config=f"[profile other]\nendpoint_url = {other.url}\nregion = ap-south-1")
        variables = home(AWS_SESSION_TOKEN="of-the-input")
        public_bucket.run("rechunk", public_bucket.url(), bucket.url(), "--output-profile", "other", **variables)
        assert signers(other) == {(OTHER_KEY, "ap-south-1")}
        assert not [request for request in other.log if "x-amz-security-token" in request.headers]
        assert_holds(other.folder / "in.zarr", CELLS)

    def test_a_missing_profile_is_no_reason_to_use_other_keys(self, bucket, store, home):
        done = bucket.run("rechunk", store, bucket.url("out.zarr"), "--output-profile", "lab", status=1, **home())
        assert "lab" in done.stderr
        assert not bucket.proxy.log

    def test_from_python(self, bucket, store, other, home):
        code = """
            import sys, chunkscan
            url, endpoint, other = sys.argv[1:]
            options = {"endpoint": endpoint, "output_endpoint": other, "output_profile": "other"}
            # The input's own settings, which outrank a profile, must not reach the output.
            chunkscan.rechunk(url, url, storage_options={"client_kwargs": {"region_name": "sa-east-1"}}, **options)
            chunkscan.consolidate([url], url.replace("in.zarr", "merged.zarr"), **options)
        """
        environment = servers.client_environment(bucket.proxy.url, **home())
        python(code, bucket.url(), bucket.proxy.url, other.url, env=environment)
        assert signers(other) == {(OTHER_KEY, "us-east-1")}
        for name in ["in.zarr", "merged.zarr"]:
            assert_holds(other.folder / name, CELLS)
