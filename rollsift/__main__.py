from rollsift.pipelines.cli import command

command()
