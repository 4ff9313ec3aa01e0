"""An operator's computer, with the real bash, AWS CLI, SAM CLI, jq and kubectl."""

import base64
import re
import subprocess
from contextlib import closing
from functools import partial

from steward_lab import command, tools
from steward_lab.cloudformation import CloudFormation
from steward_lab.sam import make_release_folder, sam_environment
from steward_lab.stack_resources import create_resources
from steward_lab.web import Server
from steward_lab.world import ACCOUNT, REGION

PROD, DEV = "111122223333", "444455556666"
MAIN = (ACCOUNT, REGION, "eks-steward")
KINDS = "clusterroles,clusterrolebindings,roles,rolebindings,configmaps,secrets"
POLICIES = "validatingadmissionpolicies,validatingadmissionpolicybindings"


def names_in(plane):
    return set(plane.kubectl("get", f"{KINDS},{POLICIES}", "--all-namespaces", "-o=name").split())


class Workstation:
    """A release folder, with a profile for each account. Its owner is an administrator of that account's clusters."""

    def __init__(self, world):
        self.world, self.folder = world, world.folder / "release"
        make_release_folder(self.folder)
        self.cloudformation = CloudFormation(self.account_of_key, partial(create_resources, world))
        server = world.enter_context(closing(Server(self.cloudformation.handle)))
        self.logins = set()
        with (self.folder / "credentials").open("w") as file:
            for account in (ACCOUNT, PROD, DEV):
                keys = world.cloud.iam.sign_in(f"arn:aws:iam::{account}:role/operator")
                file.write(f"[p{account}]\naws_access_key_id={keys.key}\naws_secret_access_key={keys.secret}\n")
        programs = [tools.conda("shell"), tools.conda("kubernetes"), tools.venv("packaging")]
        self.env = sam_environment(self.folder) | command.environment(world)
        self.env |= {
            "HOME": str(self.folder),
            "PATH": ":".join(map(str, [*programs, tools.binaries()["eks-steward"].parent, "/usr/bin", "/bin"])),
            "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "credentials"),
            "AWS_ENDPOINT_URL_CLOUDFORMATION": server.url,
            "AWS_ENDPOINT_URL_S3": server.url,
            "KUBECONFIG": str(self.folder / "kubeconfig"),
            "SAM_CLI_POLL_DELAY": "0.01",
        }

    def account_of_key(self, key):
        return self.world.cloud.iam.sessions[key].role.split(":")[4]

    def add_cluster(self, name, plane, account=ACCOUNT, region=REGION, **tags):
        def authenticate(token):
            url = base64.urlsafe_b64decode(token.removeprefix("k8s-aws-v1.") + "==").decode()
            key, signed_for = re.search(r"Credential=(\w+)%2F\d+%2F([\w-]+)", url).groups()
            role = self.world.cloud.iam.sessions[key].role
            if (role, signed_for, plane.shown_to[token]) != (f"arn:aws:iam::{account}:role/operator", region, name):
                return None
            self.logins.add((account, region, name))
            return role, ["system:masters"]

        def authenticate_eks_token(token):
            return authenticate(token) if token.startswith("k8s-aws-v1.") else None

        plane.authenticators.append(authenticate_eks_token)
        self.world.callback(plane.authenticators.remove, authenticate_eks_token)
        return self.world.cluster(name, plane, account, region, tags=tags)

    def shell(self, *arguments, expect=0, answer=""):
        done = subprocess.run(
            arguments, cwd=self.folder, env=self.env, input=answer, capture_output=True, text=True, check=False
        )
        assert done.returncode == expect, done.stdout[-5000:] + done.stderr[-5000:]
        return done.stdout + done.stderr

    def run_steps(self, config, *options, expect=0):
        self.logins.clear()
        printed = command.run(self.world, "steps", config, f"--account={ACCOUNT}", f"--region={REGION}", *options)
        assert printed.returncode == 0, printed.stderr
        (self.folder / "steps.sh").write_text(printed.stdout)
        return self.shell("bash", "steps.sh", expect=expect)

    def deploy_by_hand(self, template, name, *parameters, account=ACCOUNT):
        deploy = f"aws cloudformation deploy --profile p{account} --template-file infra/cloudformation/{template}.yaml"
        self.shell(*deploy.split(), "--stack-name", name, "--parameter-overrides", *parameters)
