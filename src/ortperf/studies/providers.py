"""Which providers really load, here or on a target?"""

from msgspec.structs import replace

from ortperf.planning.context import Context
from ortperf.schema.survey import Survey
from ortperf.studies import catalog
from ortperf.studies.request import read_options


def survey_providers(**keywords: object) -> Survey:
    options = read_options(catalog.PROVIDERS, keywords)
    with Context(options) as context:
        return replace(context.targets.survey(options.session), target=options.session.target)
